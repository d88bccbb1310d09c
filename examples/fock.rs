//! Builds the Fock matrix of a model molecule in a magnetic field, as Global Arrays programs do.
//!
//! A task is a quartet of shells. Ranks draw tasks from a shared counter, fetch the next task's
//! block of the density while they work on this one, and accumulate into the Fock matrix.
//!
//! `cargo run --example fock` starts four ranks. Under `farside run -n N` it uses those.

use std::{array, ops::Range};

use farside::{
    Job, Result,
    array::{Access, Array, Distribution, Fetch, OpenArray, ndarray::Array2},
    num_complex::Complex64,
};

const SHELLS: usize = 4;
/// The basis functions in a shell.
const SHELL: usize = 4;
const BASIS: usize = SHELLS * SHELL;
const OCCUPIED: usize = 5;

type Matrix = Array<Complex64, 2>;
type Quartet = [usize; 4];

fn main() -> Result<()> {
    farside::launch(4, |job| {
        let mut orbitals = Matrix::new(job, [BASIS, BASIS], &Distribution::block())?;
        let (mut density, mut fock): (Matrix, Matrix) = (orbitals.like()?, orbitals.like()?);
        orbitals.fill_with(|[i, orbital]| coefficient(i, orbital))?;
        let occupied = orbitals.patch([0..BASIS, 0..OCCUPIED]);
        density.as_patch_mut().matmul(1.0.into(), &occupied, occupied.adjoint(), 0.0.into())?;

        fock.fill_with(|[i, j]| core(i, j))?;
        let tasks = Tasks::new(job, density)?;
        fock.fence(|fock| add_repulsion(&tasks, fock))?;
        let density = tasks.density.close()?;
        fock.hermitize()?;
        let trace = fock.as_patch().dot(density.as_patch().t())?;

        if job.rank() == 0 {
            let found = fock.read_only(|fock| fock.get_array([0..BASIS, 0..BASIS]))?;
            verify(&found, trace);
            println!("{} ranks found tr(FD) = {:.6}: verified", job.size(), trace.re);
        }
        job.barrier()
    })
}

/// The quartets that are left, and the density that they need.
struct Tasks {
    quartets: Vec<Quartet>,
    counter: OpenArray<usize, 1>,
    density: OpenArray<Complex64, 2>,
}

impl Tasks {
    fn new(job: &Job, density: Matrix) -> Result<Self> {
        let all = (0..SHELLS.pow(4)).map(|n| [3, 2, 1, 0].map(|at| n / SHELLS.pow(at) % SHELLS));
        Ok(Self {
            quartets: all.filter(|[i, j, ..]| i >= j).collect(),
            counter: Array::new(job, [1], &Distribution::block())?.open()?,
            density: density.open()?,
        })
    }

    /// Takes the next quartet, and starts to fetch its block of the density.
    fn draw(&self) -> Result<Option<(Quartet, Fetch<'_, Complex64>)>> {
        let Some(&quartet @ [_, _, k, l]) = self.quartets.get(self.counter.fetch_add([0], 1)?)
        else {
            return Ok(None);
        };
        let block = vec![Complex64::ZERO; SHELL * SHELL];
        Ok(Some((quartet, self.density.start_get_owned([shell(l), shell(k)], block)?)))
    }
}

/// Adds twice each block below the diagonal and none above it, which `hermitize` then evens out.
fn add_repulsion(tasks: &Tasks, fock: &Access<'_, '_, Complex64, 2>) -> Result<()> {
    let mut next = tasks.draw()?;
    while let Some((quartet @ [i, j, ..], density)) = next {
        next = tasks.draw()?;
        let weight = if i == j { 1.0 } else { 2.0 };
        let sums = contract(quartet, &density.wait()?);
        fock.accumulate_scaled([shell(i), shell(j)], weight.into(), &sums)?;
    }
    Ok(())
}

/// What a quartet adds to the block of its first two shells, given the density of its last two.
fn contract(quartet: Quartet, density: &[Complex64]) -> [Complex64; SHELL * SHELL] {
    let [i, j, k, l] = quartet.map(|nth| shell(nth).start);
    array::from_fn(|at| {
        let (i, j) = (i + at / SHELL, j + at % SHELL);
        let terms = density.iter().enumerate();
        terms.map(|(at, d)| d * repulsion(i, j, k + at % SHELL, l + at / SHELL)).sum()
    })
}

fn shell(nth: usize) -> Range<usize> {
    nth * SHELL..(nth + 1) * SHELL
}

/// The overlap of two basis functions, which the field gives a phase.
fn overlap(i: usize, j: usize) -> Complex64 {
    let distance = i as f64 - j as f64;
    Complex64::from_polar((-0.2 * distance * distance).exp(), 0.3 * distance)
}

fn core(i: usize, j: usize) -> Complex64 {
    -overlap(i, j)
}

fn coefficient(i: usize, orbital: usize) -> Complex64 {
    Complex64::from_polar((BASIS as f64).sqrt().recip(), 0.4 * (i * orbital) as f64)
}

/// Twice the Coulomb integral, less the exchange integral.
fn repulsion(i: usize, j: usize, k: usize, l: usize) -> Complex64 {
    let integral =
        |i, j, k, l| overlap(i, j) * overlap(k, l) / (1 + usize::abs_diff(i + j, k + l)) as f64;
    2.0 * integral(i, j, k, l) - integral(i, l, k, j)
}

/// Compares with a serial build that uses no symmetry.
fn verify(found: &Array2<Complex64>, trace: Complex64) {
    let density = Array2::from_shape_fn([BASIS; 2], |(i, j)| -> Complex64 {
        (0..OCCUPIED).map(|it| coefficient(i, it) * coefficient(j, it).conj()).sum()
    });
    let fock = Array2::from_shape_fn([BASIS; 2], |(i, j)| {
        density.indexed_iter().fold(core(i, j), |sum, ((l, k), d)| sum + d * repulsion(i, j, k, l))
    });
    assert!((found - &fock).iter().all(|error| error.norm() < 1e-10), "the Fock matrix is wrong");
    assert!(((&fock * &density.t()).sum() - trace).norm() < 1e-10, "the trace is wrong");
}
