//! The outer side of the command's terminal.

use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;

use nix::sys::termios::{LocalFlags, SetArg, Termios, tcgetattr, tcsetattr};
use rustix::termios::{Winsize, tcsetwinsize};
use serde::{Deserialize, Serialize};

/// A terminal on another kernel, apart from its bytes.
pub trait RemoteTerminal: Send + Sync {
    fn modes(&self) -> Modes;
    fn resize(&self, rows: u16, columns: u16);
}

pub struct Master {
    pub file: File,
    /// Where the terminal is another kernel's, and `file` only carries its bytes.
    remote: Option<Box<dyn RemoteTerminal>>,
}

/// Those that the real terminal follows.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Modes {
    pub canonical: bool,
    pub echo: bool,
}

impl Master {
    pub fn new(file: OwnedFd, remote: Option<Box<dyn RemoteTerminal>>) -> Self {
        let file = file.into();
        Self { file, remote }
    }

    pub fn modes(&self) -> Option<Modes> {
        if let Some(screen) = &self.remote {
            return Some(screen.modes());
        }
        let flags = tcgetattr(&self.file).ok()?.local_flags;
        Some(Modes {
            canonical: flags.contains(LocalFlags::ICANON),
            echo: flags.contains(LocalFlags::ECHO),
        })
    }

    /// Another kernel's terminal keeps its own.
    pub fn adopt(&self, modes: &Termios) -> io::Result<()> {
        match self.remote {
            Some(_) => Ok(()),
            None => Ok(tcsetattr(&self.file, SetArg::TCSANOW, modes)?),
        }
    }

    pub fn resize(&self, rows: u16, columns: u16) {
        self.set_size(Winsize {
            ws_row: rows,
            ws_col: columns,
            ws_xpixel: 0,
            ws_ypixel: 0,
        });
    }

    pub fn set_size(&self, size: Winsize) {
        match &self.remote {
            Some(screen) => screen.resize(size.ws_row, size.ws_col),
            None => _ = tcsetwinsize(&self.file, size),
        }
    }
}
