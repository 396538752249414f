//! A real terminal with a shell in it, whose screen a test can read.

use super::process::Process;
use super::{World, need_program, wait_for};

pub struct Tmux<'a> {
    world: &'a World,
    name: String,
}

impl<'a> Tmux<'a> {
    /// `$RUN` and `$FENCE` are set in its shell.
    pub fn open(world: &'a World, columns: u16, rows: u16) -> Self {
        need_program("tmux");
        let name = world.fresh_name("tmux");
        let tmux = Self { world, name };
        let shell = "PS1='<prompt> ' exec sh";
        let (columns, rows) = (columns.to_string(), rows.to_string());
        tmux.call(&[
            "-f",
            "/dev/null",
            "new-session",
            "-d",
            "-x",
            &columns,
            "-y",
            &rows,
            shell,
        ]);
        tmux.wait_for("<prompt>");
        tmux
    }

    fn call(&self, words: &[&str]) -> String {
        let mut command = self.world.host_shell();
        command.env("LANG", "C.UTF-8").env("SHELL", "/bin/sh");
        command.args(["-c", r#"exec tmux -u -S "$0" "$@""#]);
        let output = (command.arg(self.world.outside(&self.name)).args(words)).output();
        String::from_utf8_lossy(&output.unwrap().stdout).into_owned()
    }

    /// A key by tmux's name for it, or text.
    pub fn press(&self, key: &str) {
        self.call(&["send-keys", "--", key]);
    }

    pub fn enter(&self, line: &str) {
        self.call(&["send-keys", "-l", "--", line]);
        self.press("Enter");
    }

    pub fn resize(&self, columns: u16, rows: u16) {
        self.call(&[
            "resize-window",
            "-x",
            &columns.to_string(),
            "-y",
            &rows.to_string(),
        ]);
    }

    pub fn screen(&self) -> String {
        self.call(&["capture-pane", "-p"])
    }

    /// With what has scrolled away.
    pub fn history(&self) -> String {
        self.call(&["capture-pane", "-p", "-J", "-S", "-"])
    }

    /// One of tmux's formats, such as `#{alternate_on}`.
    pub fn state(&self, format: &str) -> String {
        self.call(&["display-message", "-p", format])
            .trim()
            .to_owned()
    }

    /// Returns the screen.
    #[track_caller]
    pub fn wait_for(&self, text: &str) -> String {
        wait_for(&format!("{text:?} on the screen"), || {
            Some(self.screen()).filter(|screen| screen.contains(text))
        })
    }

    /// What the shell is running.
    pub fn job(&self) -> Process {
        Process(self.state("#{pane_pid}").parse().unwrap()).children()[0]
    }
}

/// As when a window is closed.
impl Drop for Tmux<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("--- the screen:\n{}", self.screen());
        }
        self.call(&["kill-server"]);
    }
}
