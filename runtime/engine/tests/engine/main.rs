//! Skills in; results, and what a scripted motor received, out. Time is tokio's paused clock, except where a
//! test needs real processes or files.

#![cfg(test)]

mod agents;
mod attempts;
mod builtins;
mod children;
mod differences;
mod failures;
mod files;
mod interlocks;
mod language;
mod limits;
mod motion;
mod rig;
mod secrets;
mod shell;
mod text;
mod time;
mod urgency;
mod waits;
