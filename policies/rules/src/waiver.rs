//! Lets a named finding pass for some images, for a time.

use cudagate_sdk::{Action, Decision, Finding, Input, ParseError, Pattern};
use std::fmt;
use std::str::FromStr;

/// A waiver matches on the image's name or digest alone, which the engine gives and the image cannot set.
#[derive(serde::Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Waiver {
    /// The finding's code.
    pub code: String,
    image: Vec<Pattern>,
    /// Who answers for it.
    owner: String,
    /// The last day on which it holds, in UTC.
    pub expires: Date,
    reason: Option<String>,
}

impl Waiver {
    pub fn has_no_image(&self) -> bool {
        self.image.is_empty()
    }

    pub fn act(&self, input: &Input, decision: &mut Decision) {
        if !self.image.iter().any(|pattern| input.container.is_image(pattern)) {
            return;
        }
        let Self { code, owner, expires, .. } = self;
        if input.date > expires.0 {
            let message = format!("the waiver of {code} for this image ran out on {expires}");
            decision.report(
                Finding::warn("waiver-expired", message)
                    .fix(format!("ask {owner} to renew or remove it")),
            );
        } else {
            let reason =
                self.reason.as_ref().map(|reason| format!(": {reason}")).unwrap_or_default();
            decision.act(Action::waive(
                code.to_ascii_lowercase(),
                format!("by {owner} until {expires}{reason}"),
            ));
        }
    }
}

/// `YYYY-MM-DD`, which sorts as text.
pub struct Date(String);

impl FromStr for Date {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let day = text.split(['T', ' ']).next().unwrap_or(text);
        let parts: Vec<_> = day.split('-').map(|part| (part.len(), part.parse::<u32>())).collect();
        match parts[..] {
            [(4, Ok(_)), (2, Ok(1..=12)), (2, Ok(1..=31))] => Ok(Self(day.to_owned())),
            _ => Err(ParseError::new(text, "a date written as YYYY-MM-DD")),
        }
    }
}

impl fmt::Display for Date {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

cudagate_sdk::as_text!(Date, "A date, as YYYY-MM-DD");
