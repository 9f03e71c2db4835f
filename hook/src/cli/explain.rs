use super::output::{self, BOLD, PLAIN, Table};
use crate::exit::Exit;
use anyhow::Result;

const FINDINGS: &str = include_str!("../../../docs/findings.md");

#[derive(clap::Args)]
pub struct Arguments {
    /// Such as driver-too-old. With none, the codes are listed
    code: Option<String>,
}

/// Each `### code` section's heading and text.
fn sections() -> impl Iterator<Item = (&'static str, &'static str)> {
    let sections = FINDINGS.split("\n### ").skip(1).filter_map(|section| section.split_once('\n'));
    sections.map(|(code, text)| (code, text.split("\n## ").next().unwrap_or(text).trim()))
}

pub fn run(arguments: Arguments) -> Result<Exit> {
    let Some(asked) = arguments.code else {
        output::print(&sections().map(|(code, _)| format!("{code}\n")).collect::<String>())?;
        return Ok(Exit::Success);
    };
    let Some((code, text)) =
        sections().find(|(code, _)| code.eq_ignore_ascii_case(&asked.replace('_', "-")))
    else {
        let hint = cudagate_formats::text::nearest(&asked, sections().map(|(code, _)| code))
            .map(|code| format!("; did you mean `{code}`?"));
        anyhow::bail!(
            "`{asked}` is not one of cudagate's codes{}",
            hint.unwrap_or("; a site's policies have their own".into())
        );
    };
    let mut table = Table::default();
    table.row([(BOLD, code)]);
    for paragraph in text.split("\n\n") {
        table.blank();
        table.row([(PLAIN, paragraph.replace('\n', " "))]);
    }
    table.print().map(|()| Exit::Success)
}
