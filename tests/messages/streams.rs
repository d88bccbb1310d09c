//! Byte streams.

use std::io::{self, BufRead, ErrorKind, Read, Write};

use farside::{Error, Job, Messages, Result, bytemuck};

use crate::{neighbours, pattern, support::Fabric};

fn checked(job: &Job, case: impl FnOnce(&Messages) -> io::Result<()>) -> Result<()> {
    case(&Messages::new(job)?).map_err(Error::other)?;
    job.barrier()
}

fn bytes_arrive_whatever_the_sizes_of_writes(job: &Job) -> Result<()> {
    let (left, right) = neighbours(job);
    checked(job, |messages| {
        for piece in [1, 1000, 40_000, 1 << 20] {
            let len = 150_000.min(100 * piece);
            let mut writer = messages.writer(right, 3).unwrap();
            let data = pattern(len, job.rank());
            bytemuck::cast_slice(&data).chunks(piece).try_for_each(|it| writer.write_all(it))?;
            drop(writer);
            let mut got = Vec::new();
            messages.reader(left, 3).unwrap().read_to_end(&mut got)?;
            assert!(got == bytemuck::cast_slice::<_, u8>(&pattern(len, left)), "writes of {piece}");
        }
        assert_eq!(messages.try_probe(None, None).unwrap(), None);
        Ok(())
    })
}

fn a_flushed_line_can_be_read_before_the_end(job: &Job) -> Result<()> {
    let (left, right) = neighbours(job);
    checked(job, |messages| {
        let mut writer = messages.writer(right, 0).unwrap();
        let mut lines = messages.reader(left, 0).unwrap().lines();
        for round in 0..20 {
            writeln!(writer, "{} {round}", job.rank())?;
            writer.flush()?;
            assert_eq!(lines.next().unwrap()?, format!("{left} {round}"));
        }
        writer.finish().unwrap();
        assert!(lines.next().is_none());
        Ok(())
    })
}

fn a_stream_ends_although_its_receiver_is_full(fabric: Fabric) {
    // Nearly as many as a writer gathers.
    let last_words = || "last words".repeat(3000);
    let case = |job: &Job| {
        let messages = Messages::new(job)?;
        if job.rank() == 1 {
            let (mut whole, mut cut) = (messages.writer(0, 1)?, messages.writer(0, 2)?);
            whole.write_all(last_words().as_bytes()).unwrap();
            while messages.send(0, 0, &[0_u8; 16 << 10]).is_ok() {}
            assert_eq!(cut.write(&[0; 64 << 10]).unwrap_err().kind(), ErrorKind::QuotaExceeded);
        }
        job.barrier()?;
        if job.rank() == 0 {
            assert!(io::read_to_string(messages.reader(1, 1)?).unwrap() == last_words());
            let cut = io::read_to_string(messages.reader(1, 2)?);
            assert_eq!(cut.unwrap_err().kind(), ErrorKind::ConnectionAborted);
        }
        job.barrier()
    };
    fabric.launch(2).env("FARSIDE_MESSAGE_LIMIT", "1").run(case).unwrap();
}

with_every_fabric!(a_stream_ends_although_its_receiver_is_full);
on_every_fabric!(
    bytes_arrive_whatever_the_sizes_of_writes,
    a_flushed_line_can_be_read_before_the_end
);
