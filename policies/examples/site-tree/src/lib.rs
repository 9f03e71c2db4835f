//! Mounts a site's CUDA or MPI tree, so that its libraries open by their bare names with no
//! variable set. It needs the grants `mounts` and `library-paths`.

use cudagate_sdk::{Action, Decision, Input, Position, ask};

#[derive(serde::Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
struct Settings {
    /// The tree on the host.
    source: String,
    /// Where it goes in the container; the same place if left out.
    destination: Option<String>,
    /// `first` makes the site's libraries win, as an MPI that knows the fabric must.
    #[serde(default)]
    position: Position,
}

fn decide(_: &Input, settings: &Settings) -> Decision {
    let destination = settings.destination.as_ref().unwrap_or(&settings.source);
    if !ask::list(destination).is_empty() {
        cudagate_sdk::log!("the image has its own {destination}");
        return Decision::allow();
    }
    let folders = ["lib64", "lib"].map(|folder| Action::LibraryPath {
        path: format!("{destination}/{folder}"),
        position: settings.position,
    });
    [Action::mount(&settings.source, destination)].into_iter().chain(folders).collect()
}

cudagate_sdk::policy!(decide);
