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
    /// `data_dir` need not exist yet.
    pub fn new(path: &Path, data_dir: &Path) -> Result<Self, Error> {
        let refuse = |why: &str| {
            Error::Settings(format!(
                "cannot make {} a link to the current files: {why}",
                path.display()
            ))
        };
        let is_in_data_dir = path.parent() == Some(data_dir);
        let path: PathBuf = std::path::absolute(path)
            .map_err(|error| refuse(&error.to_string()))?
            .components()
            .collect();
        if !is_in_data_dir && !path.parent().is_some_and(Path::is_dir) {
            return Err(refuse("create the folder that it lies in"));
        }
        if path.is_file() {
            return Err(refuse(
                "it is a file, so name the folder that the application reads",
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

    /// Whether the application still reads a folder from before the agent.
    pub fn is_folder(&self) -> bool {
        self.path.is_dir() && !self.path.is_symlink()
    }

    /// Where that folder is kept once the link has taken its place.
    fn original(&self) -> PathBuf {
        self.path.with_added_extension("original")
    }

    /// Undoes a `point` that replaced the link to `before`, or else no link at all.
    pub fn restore(&self, before: Option<&Path>) -> io::Result<()> {
        match before {
            Some(before) => self.point(before),
            None if self.is_folder() => Ok(()),
            None => {
                self.mark_proved(false)?;
                if_present(fs::remove_file(&self.path))?;
                if_present(fs::rename(self.original(), &self.path))
            }
        }
    }

    /// Swaps the whole tree at once. What the application runs is then unknown until it is proved.
    pub fn point(&self, target: &Path) -> io::Result<()> {
        self.mark_proved(false)?;

        let draft = self.path.with_added_extension("draft");
        if_present(fs::remove_file(&draft))?;
        symlink(target, &draft)?;
        if self.is_folder() {
            fs::rename(&self.path, self.original())?;
        }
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
            if_present(fs::remove_file(self.mark()))
        }
    }

    fn mark(&self) -> PathBuf {
        self.path.join(EXTRAS).join("proved")
    }
}

fn if_present(result: io::Result<()>) -> io::Result<()> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        result => result,
    }
}
