//! The image as one file: an OCI layout, with the index that Docker read before version 25.

use std::io::{self, Write};

use serde_json::{Value, json};

use super::{BINARY, Name, Root, append};
use crate::sys::files::sha256;

const MEDIA: &str = "application/vnd.oci.image";

struct Blob<'a> {
    media: &'a str,
    bytes: &'a [u8],
    sha256: String,
}

impl<'a> Blob<'a> {
    fn new(media: &'a str, text: &'a str) -> Self {
        Self {
            media,
            bytes: text.as_bytes(),
            sha256: sha256(text.as_bytes()),
        }
    }

    fn path(&self) -> String {
        format!("blobs/sha256/{}", self.sha256)
    }

    fn descriptor(&self) -> Value {
        json!({
            "mediaType": format!("{MEDIA}.{}", self.media),
            "digest": format!("sha256:{}", self.sha256),
            "size": self.bytes.len(),
        })
    }
}

pub fn write_archive(root: &Root, name: &Name, out: impl Write) -> io::Result<()> {
    let layer = Blob {
        media: "layer.v1.tar",
        bytes: &root.tar,
        sha256: root.sha256.clone(),
    };
    let config = config(&layer).to_string();
    let config = Blob::new("config.v1+json", &config);
    let manifest = json!({
        "schemaVersion": 2,
        "mediaType": format!("{MEDIA}.manifest.v1+json"),
        "config": config.descriptor(),
        "layers": [layer.descriptor()],
    });
    let manifest = manifest.to_string();
    let manifest = Blob::new("manifest.v1+json", &manifest);

    let mut named = manifest.descriptor();
    named["annotations"] = json!({
        "io.containerd.image.name": name.in_full(),
        "org.opencontainers.image.ref.name": name.tag,
    });
    let index = json!({
        "schemaVersion": 2,
        "mediaType": format!("{MEDIA}.index.v1+json"),
        "manifests": [named],
    });
    let for_docker = json!([{
        "Config": config.path(),
        "RepoTags": [name.in_full()],
        "Layers": [layer.path()],
    }]);

    let mut tar = tar::Builder::new(out);
    for (path, value) in [
        ("oci-layout", json!({"imageLayoutVersion": "1.0.0"})),
        ("index.json", index),
        ("manifest.json", for_docker),
    ] {
        append(&mut tar, path, 0o644, Some(value.to_string().as_bytes()))?;
    }
    for directory in ["blobs", "blobs/sha256"] {
        append(&mut tar, directory, 0o755, None)?;
    }
    for blob in [manifest, config, layer] {
        append(&mut tar, blob.path(), 0o644, Some(blob.bytes))?;
    }
    tar.into_inner()?.flush()
}

fn config(layer: &Blob) -> Value {
    const CREATED: &str = "1970-01-01T00:00:00Z";
    json!({
        "created": CREATED,
        "architecture": architecture(),
        "os": "linux",
        "config": {
            "Entrypoint": [BINARY],
            "Env": ["PATH=/usr/bin"],
            "Labels": {
                "org.opencontainers.image.title": "fence",
                "org.opencontainers.image.description": "Runs a coding agent so that it reaches only the hosts that a policy names",
                "org.opencontainers.image.version": env!("CARGO_PKG_VERSION"),
            },
        },
        "rootfs": {"type": "layers", "diff_ids": [format!("sha256:{}", layer.sha256)]},
        "history": [{"created": CREATED, "created_by": "fence image"}],
    })
}

/// Images use Go's names.
pub fn architecture() -> &'static str {
    match std::env::consts::ARCH {
        "x86_64" => "amd64",
        "aarch64" => "arm64",
        same => same,
    }
}
