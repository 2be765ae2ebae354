//! What editors use: the language server, under Neovim's own client.

#[cfg(feature = "lsp")]
mod language_server;
#[cfg(feature = "lsp")]
mod neovim;
