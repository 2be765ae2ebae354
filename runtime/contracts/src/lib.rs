//! The traits for connectors and stores, and the records that cross them.

pub mod agent;
pub mod connector;
pub mod json;
pub mod memory;
pub mod run;
pub mod status;
pub mod store;
pub mod text;
pub mod trace;
