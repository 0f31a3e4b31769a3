//! The stable path through which the application reads its files.

use std::{
    fs, io,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
};

use quorate_sdk::EXTRAS;

use crate::Error;

pub struct Link {
    path: PathBuf,
}

impl Link {
    pub fn new(path: &Path) -> Result<Self, Error> {
        let refuse = |why: &str| {
            Error::Settings(format!(
                "cannot make {} a link to the current files: {why}",
                path.display()
            ))
        };
        let path: PathBuf = std::path::absolute(path)
            .map_err(|error| refuse(&error.to_string()))?
            .components()
            .collect();
        if !path.parent().is_some_and(Path::is_dir) {
            return Err(refuse("create the folder that it lies in"));
        }
        if path.exists() && !path.is_symlink() {
            return Err(refuse(
                "publish what is there and move it away, or choose another --current",
            ));
        }
        Ok(Self { path })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn target(&self) -> Option<PathBuf> {
        fs::read_link(&self.path).ok()
    }

    /// Swaps the whole tree at once. What the application runs is then unknown until it is proved.
    pub fn point(&self, target: Option<&Path>) -> io::Result<()> {
        self.mark_proved(false)?;
        let Some(target) = target else {
            return remove(&self.path);
        };
        let draft = self.path.with_added_extension("draft");
        remove(&draft)?;
        symlink(target, &draft)?;
        fs::rename(draft, &self.path)
    }

    /// Whether the application was seen to load the linked files. The mark outlasts the agent, and
    /// lies among those files so that it goes if they are ever replaced.
    pub fn is_proved(&self) -> bool {
        self.mark().exists()
    }

    pub fn mark_proved(&self, is_proved: bool) -> io::Result<()> {
        if is_proved {
            fs::write(self.mark(), "")
        } else {
            remove(&self.mark())
        }
    }

    fn mark(&self) -> PathBuf {
        self.path.join(EXTRAS).join("proved")
    }
}

fn remove(path: &Path) -> io::Result<()> {
    match fs::remove_file(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        result => result,
    }
}
