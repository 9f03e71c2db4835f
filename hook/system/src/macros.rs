//! What every crate's error enum comes with.

/// Gives a module that has an `Error` with a `While` variant its `Result`, and `context` for results.
#[macro_export]
macro_rules! error_context {
    () => {
        pub type Result<T, E = Error> = std::result::Result<T, E>;

        pub(crate) trait Context<T>: Sized {
            fn with_context<S: Into<String>>(self, what: impl FnOnce() -> S) -> Result<T>;

            #[allow(dead_code, reason = "not every crate has a fixed context to give")]
            fn context(self, what: &str) -> Result<T> {
                self.with_context(|| what)
            }
        }

        impl<T, E: Into<Error>> Context<T> for Result<T, E> {
            fn with_context<S: Into<String>>(self, what: impl FnOnce() -> S) -> Result<T> {
                self.map_err(|cause| Error::While {
                    what: what().into(),
                    cause: Box::new(cause.into()),
                })
            }
        }
    };
}

/// Returns an error unless a condition holds.
#[macro_export]
macro_rules! ensure {
    ($condition:expr, $error:expr $(,)?) => {
        if !$condition {
            return Err($error);
        }
    };
}
