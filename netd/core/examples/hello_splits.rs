//! Checks that captured ClientHellos give one name however they are split.
//!
//! Usage: `cargo run -p fence-core --example hello_splits -- FILE...`

use fence_core::hello::{ClientRecords, ClientStep};
use fence_core::verdict::Reason;

fn main() -> std::io::Result<()> {
    let files: Vec<_> = std::env::args().skip(1).collect();
    assert!(!files.is_empty(), "usage: hello_splits FILE...");
    for file in files {
        let bytes = std::fs::read(&file)?;
        let whole = verdict(&bytes, [bytes.len()]);
        for split in 0..bytes.len() {
            let in_two = verdict(&bytes, [split, bytes.len()]);
            assert_eq!(in_two, whole, "{file}, split at {split}");
        }
        let trickled = verdict(&bytes, 0..=bytes.len());
        assert_eq!(trickled, whole, "{file}, byte by byte");
        let Ok(ClientStep::Hello { name, .. }) = whole else {
            panic!("{file} gives no name: {whole:?}");
        };
        println!("{file}: {name}");
    }
    Ok(())
}

/// The first decision, when the bytes arrive up to each of `ends` in turn.
fn verdict(bytes: &[u8], ends: impl IntoIterator<Item = usize>) -> Result<ClientStep, Reason> {
    let mut records = ClientRecords::default();
    ends.into_iter()
        .map(|end| records.scan(&bytes[..end]))
        .find(|step| *step != Ok(ClientStep::More))
        .unwrap_or(Ok(ClientStep::More))
}
