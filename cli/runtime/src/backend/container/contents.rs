//! Reads files of an image that the sandbox's mounts will cover, through a container that never runs.

use std::io::{self, Read};
use std::path::Path;
use std::pin::Pin;

use bollard::models::{ContainerCreateBody, HostConfig, Mount, MountType};
use bollard::query_parameters::DownloadFromContainerOptions;
use futures_util::{Stream, StreamExt};

use super::engine::{Engine, cause, status};
use super::image::Image;
use super::{labels, request};

const MAX_TEXT: u64 = 4 << 20;
const MAX_LINKS: usize = 4;

pub struct Contents<'a> {
    engine: &'a Engine,
    image: &'a Image,
    run: &'a str,
    /// Made at the first use, since most runs need none.
    container: Option<String>,
    mounts: Vec<Mount>,
}

impl<'a> Contents<'a> {
    pub fn new(engine: &'a Engine, image: &'a Image, run: &'a str) -> Self {
        Self {
            engine,
            image,
            run,
            container: None,
            mounts: Vec::new(),
        }
    }

    /// Before the first use: shows a path of the engine's host at `target`.
    pub fn mount(&mut self, source: &Path, target: &str) {
        self.mounts.push(Mount {
            typ: Some(MountType::BIND),
            source: Some(source.to_string_lossy().into_owned()),
            target: Some(target.to_owned()),
            read_only: Some(true),
            ..Default::default()
        });
    }

    /// In seconds, if there is something at `path`.
    pub fn modified(&mut self, path: &str) -> io::Result<Option<u64>> {
        let Some(mut archive) = self.archive(path)? else {
            return Ok(None);
        };
        let first = archive.entries()?.next();
        first.map(|entry| entry?.header().mtime()).transpose()
    }

    /// What is at `path`, as an archive whose entries begin with its last component.
    pub fn archive(&mut self, path: &str) -> io::Result<Option<tar::Archive<Download<'a>>>> {
        let (engine, name) = (self.engine, self.container()?);
        let options = DownloadFromContainerOptions {
            path: path.to_owned(),
        };
        let chunks = engine.api.download_from_container(&name, Some(options));
        let mut download = Download {
            engine,
            chunks: Box::pin(chunks.map(|chunk| chunk.map(Vec::from))),
            current: io::Cursor::default(),
        };
        match download.advance() {
            Ok(()) => Ok(Some(tar::Archive::new(download))),
            Err(error) if status(&error) == Some(404) => Ok(None),
            Err(error) => Err(io::Error::other(cause(&error))),
        }
    }

    /// A missing file is an empty one.
    pub fn text(&mut self, path: &str) -> io::Result<String> {
        let bytes = self.file(path.as_ref())?.unwrap_or_default();
        Ok(String::from_utf8_lossy(&bytes).into_owned())
    }

    /// The regular file that `path` leads to.
    pub fn file(&mut self, path: &Path) -> io::Result<Option<Vec<u8>>> {
        let mut path = path.to_owned();
        for _ in 0..=MAX_LINKS {
            let Some(mut archive) = self.archive(&path.to_string_lossy())? else {
                break;
            };
            let Some(entry) = archive.entries()?.next().transpose()? else {
                break;
            };
            if entry.header().entry_type().is_file() {
                let mut bytes = Vec::new();
                entry.take(MAX_TEXT).read_to_end(&mut bytes)?;
                return Ok(Some(bytes));
            }
            let Some(target) = entry.link_name()? else {
                break;
            };
            path.pop();
            path.push(target);
        }
        Ok(None)
    }

    fn container(&mut self) -> io::Result<String> {
        let name = format!("{}-files", request::name(self.run));
        if self.container.is_none() {
            let body = ContainerCreateBody {
                image: Some(self.image.id.clone()),
                entrypoint: Some(vec!["/.fence/nothing".to_owned()]),
                user: Some("0:0".to_owned()),
                labels: Some(labels::of_container(self.run, false)),
                host_config: Some(HostConfig {
                    network_mode: Some("none".to_owned()),
                    mounts: Some(self.mounts.clone()),
                    ..Default::default()
                }),
                ..Default::default()
            };
            self.engine.create(&name, body).map_err(io::Error::other)?;
            self.container = Some(name.clone());
        }
        Ok(name)
    }
}

impl Drop for Contents<'_> {
    fn drop(&mut self) {
        // If this fails, the next run's sweep takes it.
        let _ = self.container.as_ref().map(|name| self.engine.remove(name));
    }
}

type Chunks<'a> = dyn Stream<Item = Result<Vec<u8>, bollard::errors::Error>> + 'a;

pub struct Download<'a> {
    engine: &'a Engine,
    chunks: Pin<Box<Chunks<'a>>>,
    current: io::Cursor<Vec<u8>>,
}

impl Download<'_> {
    /// Leaves `current` empty only at the end.
    fn advance(&mut self) -> Result<(), bollard::errors::Error> {
        while self.current.position() == self.current.get_ref().len() as u64 {
            match self.engine.block_on(self.chunks.next()).transpose()? {
                Some(chunk) => self.current = io::Cursor::new(chunk),
                None => break,
            }
        }
        Ok(())
    }
}

impl Read for Download<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.advance().map_err(|it| io::Error::other(cause(&it)))?;
        self.current.read(buffer)
    }
}
