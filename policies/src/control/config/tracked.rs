//! A value that notices when it may have changed, so that no caller has to remember to say so.

use std::ops::Deref;

#[derive(Debug, Default)]
pub(super) struct Tracked<T> {
    value: T,
    is_edited: bool,
}

impl<T> Tracked<T> {
    pub fn new(value: T) -> Self {
        let is_edited = false;
        Self { value, is_edited }
    }

    /// The only way to change the value.
    pub fn edit(&mut self) -> &mut T {
        self.is_edited = true;
        &mut self.value
    }

    pub fn is_edited(&self) -> bool {
        self.is_edited
    }

    /// Returns the value if it was edited since the last call.
    pub fn take_edit(&mut self) -> Option<&T> {
        std::mem::take(&mut self.is_edited).then_some(&self.value)
    }
}

impl<T> Deref for Tracked<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.value
    }
}
