//! init's two connections.

use fence_protocol::channel::Channel;
use fence_protocol::handover::{FromInit, FromNetd, ToInit, ToNetd};

/// To the supervisor, or to a `fence exec`.
pub type Cli = Channel<FromInit, ToInit>;
pub type Netd = Channel<ToNetd, FromNetd>;
