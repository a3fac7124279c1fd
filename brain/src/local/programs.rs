//! Where programs are, and what a person types to run them.

use std::{
    env,
    path::{Path, PathBuf},
};

/// What a shell would run for this name.
pub fn on_path(name: &str) -> Option<PathBuf> {
    env::split_paths(&env::var_os("PATH")?).map(|folder| folder.join(name)).find(|program| program.is_file())
}

/// The bare name if `PATH` leads to this very program, or else its path, as after a build in a checkout.
pub fn as_typed(program: &Path) -> String {
    let name = program.file_name().unwrap_or_default().to_string_lossy();
    let is_on_path = on_path(&name).is_some_and(|found| found.canonicalize().ok() == program.canonicalize().ok());
    if is_on_path { name.into() } else { program.display().to_string() }
}
