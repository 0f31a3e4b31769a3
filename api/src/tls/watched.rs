//! A value that is built from files, and built again when they change.

use std::{
    path::PathBuf,
    sync::Arc,
    time::{Duration, Instant, SystemTime},
};

use parking_lot::Mutex;

use super::TlsError;

const RECHECK: Duration = Duration::from_secs(1);

/// A value built from files. It keeps the last good value while they are broken or half replaced.
pub struct Watched<T> {
    files: Vec<PathBuf>,
    build: Box<dyn Fn() -> Result<T, TlsError> + Send>,
    value: Arc<T>,
    modified: Vec<Option<SystemTime>>,
    checked: Instant,
    /// The last build failed, so it is tried again although no file looks changed. The cure may be
    /// a `chmod`, which changes no modification time.
    is_outdated: bool,
}

fn modified(files: &[PathBuf]) -> Vec<Option<SystemTime>> {
    let time = |file: &PathBuf| file.metadata().and_then(|file| file.modified()).ok();
    files.iter().map(time).collect()
}

impl<T> Watched<T> {
    pub fn new(
        files: Vec<PathBuf>,
        build: impl Fn() -> Result<T, TlsError> + Send + 'static,
    ) -> Result<Mutex<Self>, TlsError> {
        Ok(Mutex::new(Self {
            modified: modified(&files),
            value: Arc::new(build()?),
            files,
            build: Box::new(build),
            checked: Instant::now(),
            is_outdated: false,
        }))
    }

    pub fn current(&mut self) -> Arc<T> {
        if self.checked.elapsed() >= RECHECK {
            self.checked = Instant::now();
            self.refresh();
        }
        self.value.clone()
    }

    fn refresh(&mut self) {
        let before = std::mem::replace(&mut self.modified, modified(&self.files));
        let has_changed = before != self.modified;
        if !has_changed && !self.is_outdated {
            return;
        }
        let built = (self.build)();
        self.is_outdated = built.is_err();
        match built {
            Ok(value) => self.value = Arc::new(value),
            Err(error) if has_changed => tracing::warn!("keeping the old certificates: {error}"),
            Err(_) => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicU32, Ordering};

    use super::*;

    #[test]
    fn a_failed_build_is_tried_again_though_no_file_changes() {
        let builds = AtomicU32::new(0);
        let fails_second = move || match builds.fetch_add(1, Ordering::Relaxed) + 1 {
            2 => Err(TlsError::Name(String::new())),
            number => Ok(number),
        };
        let mut watched = Watched::new(Vec::new(), fails_second).unwrap().into_inner();
        // The extra entry makes the next check see a changed file.
        watched.modified.push(None);
        let values = [(); 3].map(|()| {
            watched.refresh();
            *watched.value
        });
        assert_eq!(values, [1, 3, 3]);
    }
}
