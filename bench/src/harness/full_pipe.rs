//! A pipe that is full and that nobody reads, as when a log collector has stalled.

use std::{
    fs::File,
    io::{self, PipeReader, PipeWriter, Write},
    thread,
};

use nix::fcntl::{FcntlArg, fcntl};

use super::Process;

pub struct FullPipe {
    reader: PipeReader,
    writer: PipeWriter,
}

impl FullPipe {
    /// Makes a full pipe the stderr of `process` from its next restart on.
    pub fn for_stderr_of(process: &mut Process) -> Self {
        let (reader, mut writer) = io::pipe().expect("a pipe");
        let size = fcntl(&writer, FcntlArg::F_GETPIPE_SZ).expect("the pipe's size");
        let filling = format!("{}\n", " ".repeat(size as usize - 1));
        writer
            .write_all(filling.as_bytes())
            .expect("the pipe fills");
        let pipe = Self { reader, writer };
        process.command().stderr(pipe.writer());
        pipe
    }

    pub fn writer(&self) -> PipeWriter {
        self.writer.try_clone().expect("a second descriptor")
    }

    /// Starts to read the pipe, into the log that [`Process::stderr`] shows.
    pub fn unblock(mut self, process: &Process) {
        let path = process.stdout_path().with_file_name("stderr");
        let mut log = File::options().append(true).open(path).expect("the log");
        thread::spawn(move || io::copy(&mut self.reader, &mut log));
    }
}
