//! Generated edits: `apply` gives the copy's tree, as `git apply` of the diff does, and `--undo` the original.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::symlink;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{Config, RngSeed, TestRunner};

use super::*;

variants!([native_user]: apply_gives_the_copys_tree_and_undo_the_original);

const SEED: u64 = 1;
const CASES: u32 = 24;
/// Few, so that edits meet.
const NAMES: [&[u8]; 7] = [
    b"a",
    b"a.b",
    b"-r f",
    b"\"q\\\n",
    b"\xff\x1b",
    "é*".as_bytes(),
    b"b\t",
];

#[derive(Clone, Debug)]
enum Edit {
    Write(Vec<u8>),
    Append,
    Delete,
    Rename(PathBuf),
    SetExecutable(bool),
    Link(PathBuf),
    Directory,
}

fn path() -> impl Strategy<Value = PathBuf> {
    vec(select(&NAMES[..]), 1..3)
        .prop_map(|names| names.into_iter().map(OsStr::from_bytes).collect())
}

fn edits() -> impl Strategy<Value = Vec<(PathBuf, Edit)>> {
    let edit = prop_oneof![
        4 => "([a-c ]{0,3}\r?\n){0,5}x?".prop_map(|text| Edit::Write(text.into())),
        2 => vec(any::<u8>(), 0..40).prop_map(Edit::Write),
        1 => (65_000..70_000_usize).prop_map(|length| Edit::Write(noise(length))),
        2 => Just(Edit::Append),
        2 => Just(Edit::Delete),
        3 => path().prop_map(Edit::Rename),
        3 => any::<bool>().prop_map(Edit::SetExecutable),
        2 => path().prop_map(Edit::Link),
        1 => Just(Edit::Directory),
    ];
    vec((path(), edit), 5..40)
}

/// Whatever is in the way goes, so files and directories take each other's places.
fn make(world: &World, top: &Path, edits: &[(PathBuf, Edit)]) {
    let remove = |path: &Path| _ = fs::remove_file(path).or_else(|_| fs::remove_dir_all(path));
    let is = |path: &Path, kind: fn(&fs::Metadata) -> bool| {
        path.symlink_metadata().is_ok_and(|it| kind(&it))
    };
    let within = |path: &Path| {
        let parent = top.join(path.parent().unwrap());
        if !is(&parent, fs::Metadata::is_dir) {
            remove(&parent);
            fs::create_dir(&parent).unwrap();
        }
        top.join(path)
    };
    for (path, edit) in edits {
        let at = within(path);
        let is_file = is(&at, fs::Metadata::is_file);
        if matches!(
            edit,
            Edit::Write(_) | Edit::Delete | Edit::Link(_) | Edit::Directory
        ) {
            remove(&at);
        }
        match edit {
            Edit::Write(bytes) => fs::write(&at, bytes).unwrap(),
            Edit::Append if is_file => {
                fs::write(&at, [fs::read(&at).unwrap(), b"more\n".into()].concat()).unwrap()
            }
            Edit::SetExecutable(on) if is_file => set_mode(&at, if *on { 0o755 } else { 0o644 }),
            // Not below a second level, where a path could lead through a link.
            Edit::Rename(to) if is_file || to.iter().count() == 1 => {
                _ = fs::rename(&at, within(to))
            }
            Edit::Link(target) => symlink(target, &at).unwrap(),
            Edit::Directory => fs::create_dir(&at).unwrap(),
            _ => {}
        }
    }
    (listing(top).keys()).for_each(|path| world.give(&top.join(path)));
}

fn apply_gives_the_copys_tree_and_undo_the_original(world: &World) {
    let config = Config {
        cases: CASES,
        rng_seed: RngSeed::Fixed(SEED),
        max_shrink_iters: 20,
        failure_persistence: None,
        ..Config::default()
    };
    let (top, twin) = (&world.workspace, world.outside("twin"));
    let result = TestRunner::new(config).run(&(edits(), edits()), |(first, then)| {
        let _ = [top, &twin, &world.outside("state")].map(fs::remove_dir_all);
        for dir in [top, &twin] {
            fs::create_dir(dir).unwrap();
            make(world, dir, &first);
        }
        let original = listing(top);
        in_copy(world, "job", "true");
        let copy = copies(world)[0].join("tree");
        assert_same(&listing(&copy), &original);
        make(world, &copy, &then);
        let mut edited = listing(&copy);

        ok(world, "fence diff >../patch; fence apply --yes");
        assert_same(&listing(top), &edited);
        if edited == original {
            return Ok(());
        }
        ok(world, "fence apply --undo");
        assert_same(&listing(top), &original);

        // A patch knows nothing of empty directories.
        ok(world, "cd ../twin; find . -mindepth 1 -type d -empty -delete; git apply --allow-empty ../patch");
        let mut patched = listing(&twin);
        for it in [&mut patched, &mut edited] {
            it.retain(|_, (mode, _)| *mode & libc::S_IFMT != libc::S_IFDIR);
        }
        assert_same(&patched, &edited);
        Ok(())
    });
    result.unwrap();
}
