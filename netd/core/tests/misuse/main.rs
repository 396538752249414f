//! What the sandbox may do at a host that it may reach.

mod providers;
mod pushes;
mod uploads;
