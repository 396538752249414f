//! Reads the commands of a push, and writes the report on them. No crate has the server's side of this.
//!
//! Servers differ on where a certificate's commands start and end. So every line that any server
//! could take for a command is read as one, wherever it stands.

const FLUSH: &[u8] = b"0000";
const LENGTH: usize = 4;
/// In hex digits, for SHA-1 and SHA-256.
const ID_LENGTHS: [usize; 2] = [40, 64];
const MAX_REF: usize = 4096;
/// A packet of the plain `side-band` holds this much, after its length and its band.
const MAX_IN_BAND: usize = 995;

const MALFORMED: &str = "the push is malformed";
const UNFINISHED: &str = "the push's list of refs is unfinished, or longer than 1 MiB";

pub struct Command<'a> {
    pub name: &'a [u8],
    pub deletes: bool,
}

#[derive(Default)]
pub struct Commands<'a> {
    pub commands: Vec<Command<'a>>,
    capabilities: Vec<&'a [u8]>,
}

impl<'a> Commands<'a> {
    /// The error says what is wrong.
    pub fn parse(mut bytes: &'a [u8]) -> Result<Self, &'static str> {
        let (mut push, mut in_certificate) = (Self::default(), false);
        while let Some(packet) = packet(&mut bytes)? {
            let line = packet.strip_suffix(b"\n").unwrap_or(packet);
            if in_certificate {
                // A server joins these packets, so each has to be one whole line.
                if line == packet || line.contains(&b'\n') || line.contains(&0) {
                    return Err(MALFORMED);
                }
                in_certificate = line != b"push-cert-end";
                if line
                    .trim_ascii_start()
                    .get(..ID_LENGTHS[0])
                    .is_some_and(is_id)
                {
                    push.commands.push(command(line)?);
                }
                continue;
            }
            let mut parts = line.splitn(2, |&byte| byte == 0);
            let line = parts.next().unwrap_or_default();
            push.capabilities.extend(parts);
            match line.strip_prefix(b"shallow ") {
                Some(id) if is_id(id) => {}
                _ if line == b"push-cert" => in_certificate = true,
                _ => push.commands.push(command(line)?),
            }
        }
        // git sends a push of nothing first, to see whether its login works.
        match in_certificate || push.commands.is_empty() && !bytes.is_empty() {
            true => Err(MALFORMED),
            false => Ok(push),
        }
    }

    /// It reads widely: `side-band` is in `side-band-64k`, and `report-status` in its second version.
    pub fn has(&self, capability: &str) -> bool {
        let holds = |all: &&[u8]| {
            all.windows(capability.len())
                .any(|it| it == capability.as_bytes())
        };
        self.capabilities.iter().any(holds)
    }

    /// Says that each ref was rejected, and why.
    pub fn report(&self, why: impl Fn(&Command) -> String) -> Option<Vec<u8>> {
        if !self.has("report-status") {
            return None;
        }
        let mut report = framed(&[b"unpack ok\n"]);
        for command in &self.commands {
            report.extend(framed(&[
                b"ng ",
                command.name,
                b" ",
                why(command).as_bytes(),
                b"\n",
            ]));
        }
        report.extend(FLUSH);
        if self.has("side-band") {
            report = (report.chunks(MAX_IN_BAND))
                .flat_map(|it| framed(&[&[1], it]))
                .collect();
            report.extend(FLUSH);
        }
        Some(report)
    }
}

/// Takes the next packet. It is `None` for a flush.
fn packet<'a>(bytes: &mut &'a [u8]) -> Result<Option<&'a [u8]>, &'static str> {
    let digits = bytes.split_off(..LENGTH).ok_or(UNFINISHED)?;
    let digit = |sum: usize, byte: &u8| Some(sum * 16 + char::from(*byte).to_digit(16)? as usize);
    match digits.iter().try_fold(0, digit) {
        Some(0) => Ok(None),
        Some(length) if length > LENGTH => bytes
            .split_off(..length - LENGTH)
            .map(Some)
            .ok_or(UNFINISHED),
        _ => Err(MALFORMED),
    }
}

fn command(line: &[u8]) -> Result<Command<'_>, &'static str> {
    match Vec::from_iter(line.splitn(3, |&byte| byte == b' '))[..] {
        [old, new, name]
            if is_id(old) && is_id(new) && old.len() == new.len() && name.len() <= MAX_REF =>
        {
            let deletes = new.iter().all(|&digit| digit == b'0');
            Ok(Command { name, deletes })
        }
        _ => Err(MALFORMED),
    }
}

fn is_id(text: &[u8]) -> bool {
    ID_LENGTHS.contains(&text.len()) && text.iter().all(u8::is_ascii_hexdigit)
}

fn framed(parts: &[&[u8]]) -> Vec<u8> {
    let payload = parts.concat();
    [
        format!("{:04x}", LENGTH + payload.len()).into_bytes(),
        payload,
    ]
    .concat()
}
