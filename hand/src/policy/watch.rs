//! Notices edits of the policy file.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, Result};
use notify::{Event, RecommendedWatcher, RecursiveMode, Watcher};
use tokio::{sync::Notify, time::timeout};

use crate::home::Home;

/// Editors save in several steps, and the file between them is not what the owner means.
const SETTLE: Duration = Duration::from_millis(50);

pub struct Watch {
    touched: Arc<Notify>,
    _watcher: RecommendedWatcher,
}

impl Watch {
    pub fn start(home: &Home) -> Result<Self> {
        let touched = Arc::new(Notify::new());
        // The file may be a link into a folder of dot files.
        let files = [home.policy(), crate::home::real(&home.policy())];
        let (signal, watched) = (touched.clone(), files.clone());
        let on_event = move |event: notify::Result<Event>| {
            let is_edit = |event: Event| {
                event.need_rescan() || (!event.kind.is_access() && event.paths.iter().any(|it| watched.contains(it)))
            };
            if event.map_or(true, is_edit) {
                signal.notify_one();
            }
        };
        let watch = || {
            let mut watcher = notify::recommended_watcher(on_event)?;
            for folder in files.iter().filter_map(|file| file.parent()) {
                watcher.watch(folder, RecursiveMode::NonRecursive)?;
            }
            notify::Result::Ok(watcher)
        };
        let watcher =
            watch().context("cannot watch the policy. On Linux, raise the sysctl fs.inotify.max_user_instances")?;
        Ok(Self { touched, _watcher: watcher })
    }

    pub async fn touched(&self) {
        self.touched.notified().await;
    }

    pub async fn settled(&self) {
        while timeout(SETTLE, self.touched.notified()).await.is_ok() {}
    }
}
