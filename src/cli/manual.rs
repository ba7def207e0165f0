//! `iocsync manual` writes the man pages and shell completions that the packages ship.

use std::path::PathBuf;

use anyhow::Result;
use clap::CommandFactory;
use clap_complete::Shell;

use super::{Cli, Exit};

#[derive(clap::Args)]
pub struct Args {
    folder: PathBuf,
}

/// This blocks.
pub fn run(Args { folder }: &Args) -> Result<Exit> {
    std::fs::create_dir_all(folder)?;
    clap_mangen::generate_to(Cli::command().disable_help_subcommand(true), folder)?;
    for shell in [Shell::Bash, Shell::Zsh, Shell::Fish] {
        clap_complete::generate_to(shell, &mut Cli::command(), "iocsync", folder)?;
    }
    Ok(Exit::Success)
}
