//! Man pages and completions, for packaging.

use super::{Cli, Exit};
use anyhow::Result;
use clap::CommandFactory;
use clap_complete::Shell;
use clap_mangen::roff::{Roff, bold, roman};
use std::path::Path;

/// Pairs of lines: what a command does, and the command.
const EXAMPLES: &str = include_str!("../../../packaging/examples.txt");
const CONFIG: &str = include_str!("../../../packaging/config.toml");

fn examples() -> impl Iterator<Item = (&'static str, &'static str)> {
    let (comments, commands) = (EXAMPLES.lines().step_by(2), EXAMPLES.lines().skip(1).step_by(2));
    comments.map(|comment| comment.trim_start_matches("# ")).zip(commands)
}

/// `words` are those that call the command.
fn write_pages(command: &clap::Command, words: &str, folder: &Path) -> Result<()> {
    let (page, mut bytes) = (clap_mangen::Man::new(command.clone()), Vec::new());
    page.render(&mut bytes)?;
    let mut own: Vec<_> = examples()
        .filter(|(_, line)| format!("{line} ").starts_with(&format!("{words} ")))
        .collect();
    // The first page shows one for each command.
    own.dedup_by(|a, b| words == "cudagate" && a.1.split(' ').nth(1) == b.1.split(' ').nth(1));
    anyhow::ensure!(!own.is_empty(), "`{words}` has no example");
    let mut more = Roff::new();
    more.control("SH", ["EXAMPLES"]);
    for (what, line) in own {
        more.control("TP", []).text([bold(line)]).text([roman(what)]);
    }
    more.control("SH", ["SEE ALSO"])
        .text([bold("cudagate.toml"), roman("(5), /usr/share/doc/cudagate")]);
    more.to_writer(&mut bytes)?;
    std::fs::write(folder.join(page.get_filename()), bytes)?;
    let mut shown = command.get_subcommands().filter(|below| !below.is_hide_set());
    shown.try_for_each(|below| write_pages(below, &format!("{words} {}", below.get_name()), folder))
}

/// The shipped file's paragraphs: comments, and then the keys that they are about.
fn config_page() -> String {
    let mut page = Roff::new();
    page.control("TH", ["cudagate.toml", "5"]).control("SH", ["NAME"]);
    page.text([roman("cudagate.toml - /etc/cudagate/config.toml and conf.d")])
        .control("SH", ["DESCRIPTION"]);
    for paragraph in CONFIG.split("\n\n") {
        let (comments, keys): (Vec<_>, Vec<_>) =
            paragraph.lines().partition(|line| line.starts_with("# "));
        for (index, key) in keys.iter().enumerate() {
            page.control(if index == 0 { "TP" } else { "TQ" }, []).text([bold(&key[1..])]);
        }
        comments.iter().for_each(|line| _ = page.text([roman(&line[2..])]));
    }
    page.control("SH", ["SEE ALSO"]).text([
        bold("cudagate-config"),
        roman("(1), /usr/share/doc/cudagate/docs/configuration.md"),
    ]);
    page.render()
}

pub fn run(folder: &Path) -> Result<Exit> {
    let (man, completions) = (folder.join("man"), folder.join("completions"));
    std::fs::create_dir_all(&man)?;
    std::fs::create_dir_all(&completions)?;
    let mut command = Cli::command().disable_help_subcommand(true);
    command.build();
    write_pages(&command, "cudagate", &man)?;
    std::fs::write(man.join("cudagate.toml.5"), config_page())?;
    for shell in [Shell::Bash, Shell::Zsh, Shell::Fish] {
        clap_complete::generate_to(shell, &mut Cli::command(), "cudagate", &completions)?;
    }
    Ok(Exit::Success)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_example_is_a_valid_command_line() {
        for (_, line) in examples() {
            assert!(Cli::command().try_get_matches_from(line.split(' ')).is_ok(), "{line}");
        }
    }
}
