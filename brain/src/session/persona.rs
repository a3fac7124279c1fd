//! What a role is to a model: a prompt, a tool set and the model itself. All are frozen while the brain runs.

use std::{path::Path, sync::Arc};

use anyhow::{Context, ensure};

use super::Engine;
use crate::{
    model::{Conversation, Tool},
    states::RoleName,
};

#[derive(Clone)]
pub struct Persona {
    prompt: Arc<str>,
    tools: Arc<[Tool]>,
    pub engine: Arc<Engine>,
}

impl Persona {
    pub fn new(prompt: &str, tools: Vec<Tool>, engine: Arc<Engine>) -> Self {
        Self { prompt: prompt.into(), tools: tools.into(), engine }
    }

    /// With the role's prompt from a team's own folder, if that has one.
    pub fn prompted_from(self, folder: Option<&Path>, role: RoleName) -> anyhow::Result<Self> {
        let Some(folder) = folder else { return Ok(self) };
        let mut files =
            std::fs::read_dir(folder).with_context(|| format!("cannot read the prompts in {}", folder.display()))?;
        let own =
            files.find_map(|file| file.ok().filter(|it| it.file_name().eq_ignore_ascii_case(format!("{role}.md"))));
        let Some(path) = own.map(|file| file.path()) else { return Ok(self) };
        let text = std::fs::read_to_string(&path).with_context(|| format!("cannot read {}", path.display()))?;
        let prompt = text.trim_start_matches('\u{feff}').replace("\r\n", "\n");
        ensure!(!prompt.trim().is_empty(), "{} is empty; remove it to use the built-in prompt", path.display());
        Ok(Self { prompt: prompt.into(), ..self })
    }

    pub fn on(&self, engine: Arc<Engine>) -> Self {
        Self { engine, ..self.clone() }
    }

    pub fn conversation(&self, cache_key: &str) -> Conversation {
        self.engine.model.conversation(&self.prompt, &self.tools, cache_key)
    }
}
