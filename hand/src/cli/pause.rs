//! `hand pause` and `hand resume`

use anyhow::Result;

use crate::{home::Home, policy};

pub fn run(home: Home, paused: bool) -> Result<()> {
    policy::edit(&home, |file| {
        file["paused"] = toml_edit::value(paused);
        Ok(())
    })?;
    match paused {
        true => eprintln!("Paused. Running commands finish, and tickets then wait until `hand resume`."),
        false => eprintln!("Resumed."),
    }
    Ok(())
}
