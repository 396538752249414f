//! The key that leaves a resumed run.

pub const LEAVE_KEY: &str = "Ctrl-\\";
const PLAIN: u8 = 0x1c;
const BACKSLASH: &str = "92";
const CONTROL: u32 = 4;
/// Caps Lock and Num Lock.
const LOCKS: u32 = 64 | 128;

/// Where the key starts, also as kitty's keyboard protocol and xterm's modifyOtherKeys send it.
pub fn find_leave_key(keys: &[u8]) -> Option<usize> {
    (0..keys.len()).find(|&at| keys[at] == PLAIN || is_encoded(&keys[at..]) == Some(true))
}

fn is_encoded(keys: &[u8]) -> Option<bool> {
    let rest = keys.strip_prefix(b"\x1b[")?;
    let end = rest.iter().position(|it| !b"0123456789:;".contains(it))?;
    let fields = str::from_utf8(&rest[..end]).ok()?.split(';');
    let fields = Vec::from_iter(fields.filter_map(|it| it.split(':').next()));
    let ((b'u', [BACKSLASH, modifiers, ..]) | (b'~', ["27", modifiers, BACKSLASH])) =
        (rest[end], &fields[..])
    else {
        return None;
    };
    Some(modifiers.parse::<u32>().ok()?.checked_sub(1)? & !LOCKS == CONTROL)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_encoding_is_found_and_other_keys_are_not() {
        for key in ["\x1c", "\x1b[92;5u", "\x1b[92::92;133:1u", "\x1b[27;5;92~"] {
            assert_eq!(
                find_leave_key(format!("ab{key}c").as_bytes()),
                Some(2),
                "{key:?}"
            );
        }
        for key in [
            "\\",
            "\x1b[92u",
            "\x1b[92;3u",
            "\x1b[92;0u",
            "\x1b[99;5u",
            "\x1b[92;5",
            "\x1b[",
        ] {
            assert_eq!(find_leave_key(key.as_bytes()), None, "{key:?}");
        }
    }
}
