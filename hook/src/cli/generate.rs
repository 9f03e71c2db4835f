//! Man pages and completions, for packaging.

use super::{Cli, Exit};
use anyhow::Result;
use clap::CommandFactory;
use clap_complete::Shell;
use std::path::Path;

pub fn run(folder: &Path) -> Result<Exit> {
    let (man, completions) = (folder.join("man"), folder.join("completions"));
    std::fs::create_dir_all(&man)?;
    std::fs::create_dir_all(&completions)?;
    clap_mangen::generate_to(Cli::command(), man)?;
    for shell in [Shell::Bash, Shell::Zsh, Shell::Fish] {
        clap_complete::generate_to(shell, &mut Cli::command(), "cudagate", &completions)?;
    }
    Ok(Exit::Success)
}
