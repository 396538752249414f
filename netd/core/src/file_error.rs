//! Why a policy file cannot be read at all.

pub const MAX_BYTES: usize = 16 << 20;
pub const MAX_RULES: usize = 200_000;
/// The format that we read. A file may state its own on its first line.
pub const VERSION: u32 = 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum FileError {
    #[error("it is larger than {} MiB", MAX_BYTES >> 20)]
    TooLarge,
    #[error("there are more than {MAX_RULES} rules")]
    TooManyRules,
    #[error("it is in format {0}, and this fence reads format {VERSION}")]
    Newer(u32),
    #[error("its first line gives no valid format number")]
    BadVersion,
    #[error("it starts as UTF-16, but does not end so")]
    MixedEncoding,
}

impl FileError {
    pub fn fix(self) -> &'static str {
        match self {
            Self::TooLarge | Self::TooManyRules => {
                "cover many hosts with one rule for their domain"
            }
            Self::Newer(_) => "upgrade fence",
            Self::BadVersion => "write # fence-allow: 1, or drop the line",
            Self::MixedEncoding => "save it again as UTF-8, and check its last lines",
        }
    }
}
