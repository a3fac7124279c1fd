//! Notices edits of the policy file.

use std::{fs, path::PathBuf, sync::Arc, time::Duration};

use anyhow::{Context, Result};
use notify::{Event, RecommendedWatcher, RecursiveMode, Watcher};
use tokio::{sync::Notify, time::timeout};

use crate::home::Home;

/// Editors save in several steps, and the file between them is not what the owner means.
const SETTLE: Duration = Duration::from_millis(50);
/// A save empties the file first, and on a busy machine its text can be long in coming.
const SETTLE_WHEN_EMPTY: Duration = Duration::from_secs(5);

pub struct Watch {
    file: PathBuf,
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
        Ok(Self { file: home.policy(), touched, _watcher: watcher })
    }

    pub async fn touched(&self) {
        self.touched.notified().await;
    }

    pub async fn settled(&self) {
        let is_empty = || fs::metadata(&self.file).is_ok_and(|file| file.len() == 0);
        let is_touched_within = async |time| timeout(time, self.touched()).await.is_ok();
        while is_touched_within(SETTLE).await || is_empty() && is_touched_within(SETTLE_WHEN_EMPTY).await {}
    }
}

#[tokio::test]
async fn a_file_that_a_save_has_emptied_has_not_settled() {
    let folder = tempfile::tempdir().unwrap();
    let home = Home::open(Some(folder.path().into())).unwrap();
    let watch = Watch::start(&home).unwrap();
    fs::write(home.policy(), "").unwrap();
    watch.touched().await;
    let mut settled = std::pin::pin!(watch.settled());
    assert!(timeout(SETTLE * 4, &mut settled).await.is_err());
    fs::write(home.policy(), "slots = 1").unwrap();
    settled.await;
}
