//! What becomes of each of the user's settings in the sandbox. One that is not known stays outside,
//! since any tool may keep a token among git's settings.

use super::config::Setting;
use super::keys::{self, is_in};

#[derive(Debug, PartialEq)]
pub enum Class {
    Value,
    /// The path of a file that git only reads.
    File,
    /// A command, which then runs in the sandbox.
    Program,
    /// `url.BASE.insteadOf`.
    Rewrite,
    /// Asks for signatures.
    Signing,
    /// Logs in.
    Credential,
    /// Editors, pagers, daemons, proxies, and all that is unknown.
    Other,
}

/// Beside those of `keys::is_harmless`. A sandbox that sets one of these is still reported.
const VALUES: [(&str, &str); 39] = [
    ("add", "ignoreerrors"),
    ("am", "keepcr threeway"),
    ("apply", "whitespace ignorewhitespace"),
    (
        "blame",
        "blankboundary coloring date showemail showroot markignoredlines markunblamablelines",
    ),
    ("checkout", "defaultremote guess workers"),
    ("clean", "requireforce"),
    ("clone", "defaultremotename filtersubmodules rejectshallow"),
    ("column", "*"),
    ("commit", "status"),
    (
        "core",
        "commentchar commentstring bigfilethreshold preloadindex trustctime checkstat protecthfs \
         protectntfs checkroundtripencoding fsync fsyncmethod",
    ),
    (
        "diff",
        "context interhunkcontext indentheuristic mnemonicprefix noprefix srcprefix dstprefix \
         relative submodule ignoresubmodules colormovedws wserrorhighlight wordregex xfuncname \
         funcname binary cachetextconv",
    ),
    (
        "fetch",
        "all fsckobjects recursesubmodules writecommitgraph",
    ),
    ("filter", "required"),
    (
        "format",
        "pretty signoff numbered subjectprefix coverletter thread",
    ),
    ("gc", "pruneexpire reflogexpire reflogexpireunreachable"),
    ("gpg", "format mintrustlevel"),
    (
        "grep",
        "linenumber column patterntype extendedregexp fullname",
    ),
    ("help", "autocorrect"),
    ("i18n", "*"),
    ("init", "defaultobjectformat defaultrefformat"),
    (
        "lfs",
        "concurrenttransfers fetchinclude fetchexclude skipdownloaderrors allowincompletepush",
    ),
    ("log", "abbrevcommit mailmap showroot diffmerges"),
    ("maintenance", "auto"),
    (
        "merge",
        "autostash log stat name recursive renormalize directoryrenames",
    ),
    ("notes", "displayref rewriteref mergestrategy"),
    ("pack", "threads windowmemory"),
    ("pretty", "*"),
    ("protocol", "allow version"),
    ("pull", "autostash twohead"),
    ("push", "recursesubmodules useforceifincludes negotiate"),
    (
        "rebase",
        "stat forkpoint rebasemerges abbreviatecommands missingcommitscheck instructionformat",
    ),
    ("receive", "fsckobjects denycurrentbranch"),
    ("revert", "reference"),
    ("stash", "showpatch showstat showincludeuntracked"),
    ("submodule", "recurse fetchjobs"),
    ("trailer", "key where ifexists ifmissing separators"),
    ("transfer", "fsckobjects"),
    ("user", "useconfigonly"),
    ("versionsort", "suffix"),
];
const FILES: [(&str, &str); 6] = [
    ("blame", "ignorerevsfile"),
    ("commit", "template"),
    ("core", "excludesfile attributesfile"),
    ("diff", "orderfile"),
    ("gpg", "allowedsignersfile revocationfile"),
    ("mailmap", "file"),
];
const PROGRAMS: [(&str, &str); 4] = [
    ("alias", "*"),
    ("diff", "textconv command"),
    ("filter", "clean smudge process"),
    ("merge", "driver"),
];
const SIGNING: [(&str, &str); 3] = [
    ("commit", "gpgsign"),
    ("push", "gpgsign"),
    ("tag", "gpgsign forcesignannotated"),
];
const CREDENTIALS: [(&str, &str); 3] = [
    ("core", "askpass"),
    ("credential", "helper"),
    ("http", "extraheader cookiefile"),
];

const SECRET_WORDS: &str = "auth: authorization bearer cookie credential curl header passw secret token apikey api_key api-key";
/// Letters and digits in a row. Keys are longer, and words are not.
const MIN_KEY_LENGTH: usize = 20;

pub fn of(setting: &Setting) -> Class {
    let middle = setting.subsection.as_deref().unwrap_or_default();
    if is_in(&CREDENTIALS, setting) {
        Class::Credential
    } else if setting.section == "url" && keys::is_destination(setting) {
        match is_secret_url(middle) || is_secret_url(&setting.text()) {
            true => Class::Credential,
            false => Class::Rewrite,
        }
    } else if middle.contains([':', '@', '?']) {
        Class::Other
    } else if is_in(&SIGNING, setting) {
        Class::Signing
    } else if is_in(&FILES, setting) {
        Class::File
    } else if is_in(&PROGRAMS, setting) {
        Class::Program
    } else if keys::is_harmless(setting) || is_in(&VALUES, setting) || names_remote(setting) {
        Class::Value
    } else {
        Class::Other
    }
}

/// Errs on the side of yes. A command that holds a URL may well log in there.
pub fn may_hold_secret(command: &str) -> bool {
    let lower = command.to_lowercase();
    lower.contains("://")
        || SECRET_WORDS.split(' ').any(|word| lower.contains(word))
        || has_key(command)
        || command.split(|it: char| !is_of_token(it)).any(is_token)
}

fn is_of_token(letter: char) -> bool {
    letter.is_ascii_alphanumeric() || "-_".contains(letter)
}

/// A UUID, say. A long option has no digits.
fn is_token(word: &str) -> bool {
    word.len() >= MIN_KEY_LENGTH && word.contains(|it: char| it.is_ascii_digit())
}

/// The same key may hold a URL instead.
fn names_remote(setting: &Setting) -> bool {
    is_in(&[("remote", "pushdefault")], setting) && !setting.text().contains(':')
}

/// Outside ssh, a token often takes the place of the user's name.
fn is_secret_url(url: &str) -> bool {
    let has_login = |(login, _): (&str, &str)| match login.strip_prefix("ssh://") {
        Some(user) => user.contains(':'),
        None => login.contains(':'),
    };
    url.rsplit_once('@').is_some_and(has_login) || url.contains('?') || has_key(url)
}

fn has_key(text: &str) -> bool {
    text.split(|letter: char| !letter.is_ascii_alphanumeric())
        .any(|word| word.len() >= MIN_KEY_LENGTH)
}
