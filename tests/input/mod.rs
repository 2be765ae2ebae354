//! What people and programs hand to the runtime: test cases, files as editors save them, and too much of anything.

mod cases;
#[cfg(feature = "web")]
mod limits;
#[cfg(feature = "web")]
mod memory;
mod saved;
