//! Builds a recipe's image, with progress and a log.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, IsTerminal, Write};
use std::time::{Duration, Instant, SystemTime};

use bollard::query_parameters::BuildImageOptions;
use fence_config::failure::Failure;
use fence_config::paths::shown;
use fence_config::spec::{ProxyChoice, Recipe};
use fence_core::text::printable;
use futures_util::StreamExt;

use super::engine::{Engine, cause};
use super::image::{self, Image};
use super::{labels, recipe, state};
use crate::messages;

const MAX_LOG: usize = 16 << 20;
const MAX_LINE: usize = 4096;
const LINES_ON_FAILURE: usize = 25;
/// Without a terminal, how often a line of a long step's output is shown.
const SIGN_OF_LIFE: Duration = Duration::from_secs(10);

pub fn provide(
    engine: &Engine,
    recipe: &Recipe,
    base: &Image,
    rebuild: bool,
) -> Result<Image, Failure> {
    let job = Job {
        name: recipe::name(recipe, &base.id),
        from: &base.name,
        rebuild,
        proxy: &recipe.network.proxy,
    };
    // Labelled first, so that `clean` also finds the layers of a build that fails.
    job.run(engine, |label| {
        recipe::context(recipe, &format!("FROM {}\n{label}", base.id))
    })
}

pub struct Job<'a> {
    pub name: String,
    /// For the user.
    pub from: &'a str,
    pub rebuild: bool,
    pub proxy: &'a ProxyChoice,
}

impl Job<'_> {
    /// `context` makes the tar file, whose Containerfile must have the line that it is given.
    pub fn run(
        self,
        engine: &Engine,
        context: impl FnOnce(&str) -> io::Result<Vec<u8>>,
    ) -> Result<Image, Failure> {
        let Self {
            name,
            from,
            rebuild,
            proxy,
        } = self;
        let cached = || match rebuild {
            true => Ok(None),
            false => image::find(engine, &name),
        };
        if let Some(image) = cached()? {
            return Ok(image);
        }
        // The log is also the lock, so that runs which start together build once.
        let log_name = format!("{}.log", image::split(&name).1);
        let (path, log) = state::lock(&log_name, "another run's build of this image")?;
        if let Some(image) = cached()? {
            return Ok(image);
        }
        let proxies = proxy.proxies()?;
        log.set_len(0).map_err(Failure::other)?;
        messages::say(format_args!("building {name} from {from}"));

        let label = format!("LABEL {}={}\n", labels::STATE, state::id());
        let context = context(&label).map_err(Failure::other)?;
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        let mut options = BuildImageOptions {
            dockerfile: recipe::FILE_NAME.to_owned(),
            t: Some(name.clone()),
            nocache: rebuild,
            forcerm: true,
            labels: Some([(labels::BUILT.to_owned(), now.as_millis().to_string())].into()),
            ..Default::default()
        };
        let mut progress = Progress::new(&log);
        if let Some(proxies) = &proxies {
            recipe::uplink::add_proxies(&mut options, proxies);
            progress.secrets = recipe::uplink::secrets(proxies);
        }
        let built = engine.block_on(async {
            let context = Some(bollard::body_full(context.into()));
            let mut reports = engine.api.build_image(options, None, context);
            while let Some(report) = reports.next().await.transpose()? {
                progress.take(&report.stream.unwrap_or_default());
            }
            Ok(())
        });
        progress.take("\n");
        let cause = match built.map(|()| image::find(engine, &name)) {
            Ok(found) => match found? {
                Some(image) => return Ok(image),
                None => "the engine made no image".to_owned(),
            },
            Err(error) => progress.masked(cause(&error)),
        };
        let _ = writeln!(&*log, "{}", printable(&cause));
        let last: String = progress
            .last
            .iter()
            .map(|it| format!("  | {it}\n"))
            .collect();
        Err(Failure::other(format_args!(
            "the image's build failed: {cause}\n{last}the whole log is in {}",
            shown(&path)
        )))
    }
}

/// A terminal gets all the output; anything else gets the steps.
struct Progress<'a> {
    log: &'a File,
    logged: usize,
    partial: String,
    /// The end of the current step's output.
    last: VecDeque<String>,
    on_terminal: bool,
    last_said: Instant,
    secrets: Vec<String>,
}

impl<'a> Progress<'a> {
    fn new(log: &'a File) -> Self {
        Self {
            log,
            logged: 0,
            partial: String::new(),
            last: VecDeque::new(),
            on_terminal: io::stderr().is_terminal(),
            last_said: Instant::now(),
            secrets: Vec::new(),
        }
    }

    fn take(&mut self, chunk: &str) {
        // Docker paints a step's stderr red.
        let plain = chunk.replace("\x1b[91m", "").replace("\x1b[0m", "");
        for c in plain.chars() {
            let ends = c == '\n' || c == '\r';
            if !ends {
                self.partial.push(if c == '\t' { ' ' } else { c });
            }
            if ends || self.partial.len() >= MAX_LINE {
                let line = printable(std::mem::take(&mut self.partial).trim_end());
                self.line(self.masked(line));
            }
        }
    }

    fn masked(&self, text: String) -> String {
        (self.secrets.iter()).fold(text, |text, secret| text.replace(secret, "***"))
    }

    fn line(&mut self, line: String) {
        if line.is_empty() {
            return;
        }
        if self.logged < MAX_LOG {
            self.logged += line.len() + 1;
            let cut = (self.logged >= MAX_LOG).then_some("\n(the rest is left out)");
            let _ = writeln!(self.log, "{line}{}", cut.unwrap_or_default());
        }
        let bookkeeping = [" ---> ", "--> ", "Removing intermediate container"];
        if bookkeeping.iter().any(|start| line.starts_with(start)) {
            return;
        }
        let is_step = line.starts_with("Step ") || line.starts_with("STEP ");
        if is_step || self.on_terminal || self.last_said.elapsed() > SIGN_OF_LIFE {
            messages::say(format_args!("  {line}"));
            self.last_said = Instant::now();
        }
        if self.last.len() == LINES_ON_FAILURE {
            self.last.pop_front();
        }
        self.last.push_back(line);
    }
}
