//! NumPy reads what farside saves, and the reverse. It needs Debian's `python3-numpy`.

use std::{env, fs, path::Path, process::Command};

use farside::{
    Job, Pod, Result,
    array::{Array, Distribution},
    num_complex::{c32, c64},
};

use crate::support::Fabric;

const SHAPE: [usize; 3] = [3, 5, 7];

const PRELUDE: &str = "
import itertools
import numpy

def model(code: str) -> numpy.ndarray:
    numbers = numpy.arange(3 * 5 * 7).reshape(3, 5, 7)
    if 'V' in code:
        return numpy.stack([numbers, numbers + 1, numbers + 2], -1).astype('u1').view('V3')[..., 0]
    return (numbers * (1 - 2j) if 'c' in code else numbers).astype(code)

CODES: list[str] = ['u1', 'i2', 'f4', 'f8', 'c8', 'c16', 'V3']
";

const WRITE: &str = "
for code, (name, mark), order, version in itertools.product(
    CODES, [('little', '<'), ('big', '>')], 'CF', [1, 2, 3]
):
    with open(f'{code}-{name}-{order}-{version}.npy', 'wb') as file:
        array = numpy.asarray(model(mark + code), order=order)
        numpy.lib.format.write_array(file, array, version=(version, 0))
";

const READ: &str = "
for code in CODES:
    saved = numpy.load(f'{code}.npy')
    assert saved.dtype == numpy.dtype(code) and numpy.array_equal(saved, model(code)), code
assert numpy.load('empty.npy').shape == (0,)
";

fn python(directory: &Path, script: &str) {
    let mut python = Command::new("/usr/bin/python3");
    let status = python.args(["-c", &format!("{PRELUDE}{script}")]).current_dir(directory).status();
    assert!(status.expect("python3 is installed").success());
}

fn load_and_save<T: Pod + Send + Sync + PartialEq>(
    job: &Job,
    directory: &Path,
    code: &str,
    value: fn(u8) -> T,
) -> Result<()> {
    let mut model = Array::new(job, SHAPE, &Distribution::cyclic())?;
    model.fill_with(|[plane, row, column]| value(((plane * 5 + row) * 7 + column) as u8))?;
    for variant in ["little-C", "little-F", "big-C", "big-F"] {
        for version in 1..=3 {
            let path = directory.join(format!("{code}-{variant}-{version}.npy"));
            let mut loaded = Array::<T, 3>::load(job, &path, &Distribution::block())?;
            loaded.zip_with(&model, |found, expected| assert!(*found == expected, "{path:?}"))?;
        }
    }
    model.save(directory.join(format!("{code}.npy")))
}

#[test]
fn numpy_and_farside_read_each_others_files() {
    Fabric::Mixed.run(&[3], |job| {
        let mut maker = [std::process::id()];
        job.broadcast(0, &mut maker)?;
        let directory = env::temp_dir().join(format!("farside-numpy-{}", maker[0]));
        if job.rank() == 0 {
            fs::create_dir_all(&directory).unwrap();
            python(&directory, WRITE);
        }
        job.barrier()?;
        load_and_save(job, &directory, "u1", u8::from)?;
        load_and_save(job, &directory, "i2", i16::from)?;
        load_and_save(job, &directory, "f4", f32::from)?;
        load_and_save(job, &directory, "f8", f64::from)?;
        load_and_save(job, &directory, "c8", |it| c32(1.0, -2.0) * f32::from(it))?;
        load_and_save(job, &directory, "c16", |it| c64(1.0, -2.0) * f64::from(it))?;
        load_and_save(job, &directory, "V3", |it| [it, it + 1, it + 2])?;
        Array::<f64, 1>::new(job, [0], &Distribution::block())?
            .save(directory.join("empty.npy"))?;
        if job.rank() == 0 {
            python(&directory, READ);
            fs::remove_dir_all(&directory).unwrap();
        }
        job.barrier()
    });
}
