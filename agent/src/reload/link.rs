//! The symbolic link through which the application reads the current generation's files.

use std::{
    fs, io,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
};

use quorate_sdk::internals::EXTRAS;

use crate::Error;

/// The name of the file in `.quorate` which records that the application has loaded a generation.
pub const PROVED: &str = "proved";

pub struct Link {
    path: PathBuf,
}

impl Link {
    /// Checks that a link can be made at `path`. If that lies in `data_dir`, the folder need not
    /// exist yet.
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

    /// Says whether the path is still the plain folder that was there before the agent came.
    pub fn is_folder(&self) -> bool {
        self.path.is_dir() && !self.path.is_symlink()
    }

    /// Returns the path at which that folder is kept once the link has taken its place.
    fn original(&self) -> PathBuf {
        self.path.with_added_extension("original")
    }

    /// Undoes [`Self::point`]. `before` is where the link pointed, or `None` if there was no link.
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

    /// Points the link at `target` in one step, so that all files change together. What the
    /// application runs is then unknown until it is proved.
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

    /// Says whether the application was seen to load the linked files. This is recorded in a file,
    /// so that a restarted agent still knows it. That file lies in the generation's folder, so it
    /// disappears if the folder is replaced.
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
        self.path.join(EXTRAS).join(PROVED)
    }
}

fn if_present(result: io::Result<()>) -> io::Result<()> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        result => result,
    }
}
