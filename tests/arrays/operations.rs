//! Collective operations. Floats hold small integers here, so every result is exact.

use farside::{
    Job, Op, Result,
    array::{Array, Distribution, Shape, ndarray::Ix2},
};

use crate::{
    cases::{Cases, Model, expect},
    support::Fabric,
};

pub fn elementwise_and_reductions<const N: usize>(cases: &mut Cases<'_>) -> Result<()>
where
    [usize; N]: Shape,
{
    let shape = cases.shape::<N>();
    let ((mut a, mut model), (b, other)) = (cases.array(shape)?, cases.array(shape)?);
    assert_eq!(a.sum()?, model.sum());
    assert_eq!(a.reduce(Op::Min)?, model.iter().copied().min());
    assert_eq!(a.reduce(Op::Product)?, model.iter().copied().reduce(i64::wrapping_mul));
    let odd = a.fold(0, |odd: usize, it| odd + (it & 1) as usize, |a, b| a + b)?;
    assert_eq!(odd, model.iter().filter(|&it| it & 1 == 1).count());
    assert_eq!((a.dot(&b)?, a.dot(&a)?), ((&model * &other).sum(), (&model * &model).sum()));
    assert_eq!(a.map(|it| it as f64)?.norm()?, ((&model * &model).sum() as f64).sqrt());
    let bin = |it: i64| usize::try_from(it).ok().map(|it| it / 25);
    let count = |nth| model.iter().filter(|&&it| bin(it) == Some(nth)).count() as u64;
    assert_eq!(a.histogram(5, bin)?, (0..5).map(count).collect::<Vec<_>>());

    a.zip_with(&b, |ours, theirs| *ours = *ours * 200 - theirs)?;
    a.apply(|it| *it += 1)?;
    a.scale(-2)?;
    a.axpy(3, &b)?;
    model = (model * 200 - &other + 1) * -2 + &other * 3;
    expect(&a, &model)?;
    a.fill(4)?;
    model.fill(4);
    expect(&a, &model)
}

pub fn copies_and_transposes<const N: usize>(cases: &mut Cases<'_>) -> Result<()>
where
    [usize; N]: Shape,
{
    let mut shape = cases.shape::<N>();
    let ((source, model), (mut copy, _)) = (cases.array(shape)?, cases.array(shape)?);
    copy.copy_from(&source)?;
    expect(&copy, &model)?;
    expect(&source.redistribute(&cases.distribution(shape).0)?, &model)?;

    shape.reverse();
    let (mut turned, old) = cases.array(shape)?;
    let [alpha, beta] = [(); 2].map(|()| cases.below(4) as i64 - 1);
    turned.add_transposed(alpha, &source, beta)?;
    expect(&turned, &(&model.t() * alpha + old * beta))?;
    turned.transpose_from(&source)?;
    expect(&turned, &model.reversed_axes())
}

pub fn matrix_products(cases: &mut Cases<'_>) -> Result<()> {
    let [rows, columns] = cases.shape();
    let inner = if cases.below(8) == 0 { 250 + cases.below(300) } else { cases.below(12) };
    let (left, a) = cases.array([rows, inner])?;
    let (right, b) = cases.array([inner, columns])?;
    let (result, c) = cases.array([rows, columns])?;
    let [alpha, beta] = [(); 2].map(|()| cases.below(4) as i64 - 1);
    let [left, right] = [left.map(|it| it as f64)?, right.map(|it| it as f64)?];
    let mut result = result.map(|it| if beta == 0 { f64::NAN } else { it as f64 })?;
    result.matmul(alpha as f64, &left, &right, beta as f64)?;
    let [a, b] = [a, b].map(|it| it.into_dimensionality::<Ix2>().unwrap());
    let exact = result.map(|it| if it.is_nan() { i64::MIN } else { it as i64 })?;
    expect(&exact, &(a.dot(&b).into_dyn() * alpha + c * beta))
}

pub fn sorts(cases: &mut Cases<'_>) -> Result<()> {
    let len = if cases.below(4) == 0 { cases.below(1500) } else { cases.below(20) };
    let (mut array, mut model) = cases.array([len])?;
    array.sort()?;
    model.as_slice_mut().unwrap().sort_unstable();
    expect(&array, &model)?;
    array.apply(|it| *it %= 2)?;
    array.sort_by(|a, b| b.cmp(a))?;
    model %= 2;
    model.as_slice_mut().unwrap().sort_unstable_by(|a, b| b.cmp(a));
    expect(&array, &model)
}

/// Past the sizes at which the work is cut into pieces.
pub fn large(job: &Job) -> Result<()> {
    let value = |[row, column]: [usize; 2]| (row * 1000 + column) as i64;
    let model = Model::from_shape_fn(&[450, 301][..], |index| value([index[0], index[1]]));
    let mut a = Array::new(job, [450, 301], &Distribution::block_cyclic([37, 50]))?;
    a.fill_with(value)?;
    let mut turned = Array::new(job, [301, 450], &Distribution::block().ghosts([1, 2]))?;
    turned.transpose_from(&a)?;
    expect(&turned, &model.t().to_owned())?;
    let mut rows = a.redistribute(&Distribution::rows())?;
    if job.rank() == 1 {
        let whole = rows.lock_all(|access| access.get_array([0..450, 0..301]))?;
        assert_eq!(whole.into_dyn(), model);
    } else if job.rank() == 2 {
        let walked: Vec<_> = a.lock_all(|access| access.iter([0..450, 0..301])?.collect())?;
        assert!(walked.iter().eq(&model));
    }
    job.barrier()?;

    // Each row is longer than one fetch.
    let mut wide = Array::new(job, [2, 40_000], &Distribution::cyclic())?;
    wide.fill_with(value)?;
    if job.rank() == 0 {
        let before = job.statistics().sent;
        let walked: Vec<_> = wide.lock_all(|access| access.iter([0..2, 3..40_000])?.collect())?;
        let expected = (0..2).flat_map(|row| (3..40_000).map(move |column| value([row, column])));
        assert!(walked.into_iter().eq(expected));
        assert!(job.statistics().sent - before < 10_000, "40,000 elements are remote");
    }
    Ok(())
}

#[test]
fn norms_survive_extreme_elements_and_single_precision_multiplies() {
    Fabric::Shm.run(&[2], |job| {
        let mut vector = Array::<f64, 1>::new(job, [2], &Distribution::block())?;
        for unit in [2_f64.powi(700), 2_f64.powi(-700), 0.0, f64::INFINITY] {
            vector.fill_with(|[nth]| (3 + nth) as f64 * unit)?;
            assert_eq!(vector.norm()?, 5.0 * unit);
        }
        vector.fill_with(|[nth]| [0.0, f64::NAN][nth])?;
        assert!(vector.norm()?.is_nan());

        let mut twos = Array::<f32, 2>::new(job, [3, 3], &Distribution::cyclic())?;
        twos.fill(2.0)?;
        let mut square = twos.like()?;
        square.matmul(1.0, &twos, &twos, 0.0)?;
        assert_eq!(square.norm()?, 36.0);
        Ok(())
    });
}
