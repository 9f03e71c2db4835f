//! The names of the programs that a container's arguments run, as far as the arguments alone show.

use super::program::{LAUNCHERS, skip_options};
use crate::Process;
use cudagate_sdk::file_name;
use std::collections::VecDeque;

const SHELLS: [&str; 4] = ["sh", "bash", "dash", "ash"];
/// Words after which the shell still expects a command.
const LEADING_WORDS: [&str; 14] = [
    "if", "then", "elif", "else", "fi", "while", "until", "do", "done", "!", "{", "}", "exec",
    "time",
];
const MAX_NAMES: usize = 64;
const MAX_NESTING: usize = 4;

/// Only file names, since the other words may hold secrets.
pub fn command_names(process: &Process) -> Vec<String> {
    let mut names = Vec::new();
    collect(process.args.iter().take(256).cloned().collect(), 0, &mut names);
    names
}

fn collect(mut words: VecDeque<String>, depth: usize, names: &mut Vec<String>) {
    while let Some(word) = words.pop_front().filter(|_| names.len() < MAX_NAMES) {
        let name = file_name(&word);
        let is_prefix = depth > 0 && (LEADING_WORDS.contains(&name) || word.contains('='));
        if is_prefix
            || (LAUNCHERS.contains(&name)
                && skip_options(name, &mut words, &mut Process::default()))
            || (matches!(name, "chroot" | "timeout") && words.pop_front().is_some())
        {
            continue;
        }
        let is_c =
            |word: &String| word.starts_with('-') && !word.starts_with("--") && word.contains('c');
        let line = words.iter().skip_while(|word| !is_c(word)).find(|word| !word.starts_with('-'));
        match line.filter(|_| SHELLS.contains(&name) && depth < MAX_NESTING) {
            Some(line) => {
                split(line).into_iter().for_each(|words| collect(words, depth + 1, names))
            }
            None => names.push(cudagate_formats::text::shorten(name, 255).into_owned()),
        }
        return;
    }
}

/// A shell line's simple commands, with quotes taken off.
fn split(line: &str) -> Vec<VecDeque<String>> {
    let (mut commands, mut word, mut quote) = (vec![VecDeque::new()], String::new(), None);
    let mut characters = line.chars().take(16 << 10).chain(['\n']);
    while let Some(c) = characters.next() {
        match (quote, c) {
            (Some(open), _) if c == open => quote = None,
            (None | Some('"'), '\\') => word.extend(characters.next().filter(|c| *c != '\n')),
            (None, '\'' | '"') => quote = Some(c),
            (None, '&') if word.ends_with(['<', '>']) => word.push(c),
            (None, ' ' | '\t' | '\n' | ';' | '&' | '|' | '(' | ')' | '`') => {
                let command = commands.last_mut().expect("there is always one");
                command.extend(Some(std::mem::take(&mut word)).filter(|word| !word.is_empty()));
                if !matches!(c, ' ' | '\t') {
                    commands.push(VecDeque::new());
                }
            }
            _ => word.push(c),
        }
    }
    commands
}

#[cfg(test)]
mod tests {
    use super::*;

    fn names(arguments: &[&str]) -> String {
        let args = arguments.iter().map(|word| word.to_string()).collect();
        command_names(&Process { args, ..Process::default() }).join(" ")
    }

    #[test]
    fn follows_launchers_and_shell_lines_and_shows_no_argument() {
        assert_eq!(names(&["/opt/nvidia/nvidia_entrypoint.sh", "nvidia-smi", "-L"]), "nvidia-smi");
        assert_eq!(names(&["/bin/sh", "-ec", "KEY=x exec /bin/a 2>&1 | b 'c;d' && e"]), "a b e");
        assert_eq!(names(&["tini", "--", "bash", "-c", "until a; do sh -c b; done"]), "a b");
        assert_eq!(names(&["sh", "-c", "chroot /driver nvidia-smi"]), "nvidia-smi");
        assert_eq!(names(&["sh", "train.sh"]), "sh");
    }
}
