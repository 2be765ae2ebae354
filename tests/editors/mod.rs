//! What editors use: the language server and the JSON Schemas, each under a program that others wrote.

#[cfg(feature = "lsp")]
mod language_server;
#[cfg(feature = "lsp")]
mod neovim;
mod schemas;
