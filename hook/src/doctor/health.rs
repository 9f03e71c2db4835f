//! The result of one check.

use serde::Serialize;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Status {
    Ok,
    Warn,
    /// GPU containers cannot start.
    Fail,
}

#[derive(Debug, Serialize)]
pub struct Health {
    pub status: Status,
    pub message: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fix: Option<String>,
}

impl Health {
    pub fn ok(message: impl Into<String>) -> Self {
        Self { status: Status::Ok, message: message.into(), fix: None }
    }

    pub fn warn(message: impl Into<String>, fix: &str) -> Self {
        Self { status: Status::Warn, message: message.into(), fix: Some(fix.to_owned()) }
    }

    pub fn fail(message: impl Into<String>, fix: &str) -> Self {
        Self { status: Status::Fail, ..Self::warn(message, fix) }
    }
}
