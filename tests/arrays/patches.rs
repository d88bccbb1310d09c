//! Patches in requests, and as operands.

use std::{array, mem, ops::Range};

use farside::{
    Op, Result,
    array::{
        Shape,
        ndarray::{Ix2, s},
    },
};

use crate::cases::{Cases, Model, expect, patch_of};

pub fn requests<const N: usize>(cases: &mut Cases<'_>) -> Result<()>
where
    [usize; N]: Shape,
{
    let (job, shape) = (cases.job, cases.shape::<N>());
    let (mut array, mut model) = cases.array(shape)?;
    // Small patches mostly have one owner, and large ones several.
    let small = shape.map(|len| len.min(cases.below(4)));
    let patches = [cases.patch(shape), somewhere(cases, small, shape), cases.patch(shape)];
    let expected = patches.each_ref().map(|it| Vec::from_iter(patch_of(&mut model, it).to_owned()));
    let mut found = expected.each_ref().map(|it| vec![0; it.len()]);
    array.fence(|access| {
        assert_eq!((access.shape(), access.len()), (shape, model.len()));
        assert_eq!((access.is_empty(), access.team().rank()), (model.is_empty(), job.rank()));
        for (nth, out) in found.iter_mut().enumerate() {
            access.get(patches[nth].clone(), out)?;
            assert_eq!(*out, expected[nth]);
            out.fill(0);
            let request = access.start_get(patches[nth].clone(), out)?;
            while !request.test() {
                std::thread::yield_now();
            }
            let out = request.wait()?;
            assert_eq!(*out, expected[nth]);
            out.fill(0);
            // The epoch completes it, whether the handle is dropped or forgotten.
            let request = access.start_get(patches[nth].clone(), out)?;
            if nth == 0 {
                mem::forget(request);
            }
        }
        Ok(())
    })?;
    assert_eq!(found, expected);

    for (patch, len) in patches.into_iter().zip(expected.map(|it| it.len())) {
        let (data, writer) = (cases.values(len), cases.below(job.size()));
        array.lock_all(|access| {
            if job.rank() == writer {
                access.start_put(patch.clone(), &data)?.wait()?;
            }
            // Only the wait makes the put land before the others' accumulates.
            job.barrier()?;
            access.accumulate_scaled(patch.clone(), 2, &data)?;
            access.start_accumulate(patch.clone(), Op::Sum, &data)?;
            access.start_accumulate_scaled(patch.clone(), -7, &data)?.wait().map(drop)
        })?;
        job.barrier()?;
        let factor = 1 - 4 * job.size() as i64;
        patch_of(&mut model, &patch).iter_mut().zip(data).for_each(|(to, it)| *to = factor * it);
        expect(&array, &model)?;
    }
    Ok(())
}

/// A patch of the shape `inner` in an array of the shape `outer`.
fn somewhere<const N: usize>(
    cases: &mut Cases<'_>,
    inner: [usize; N],
    outer: [usize; N],
) -> [Range<usize>; N] {
    array::from_fn(|axis| {
        let start = cases.below(outer[axis] - inner[axis] + 1);
        start..start + inner[axis]
    })
}

type Operand<const N: usize> = (farside::array::Array<i64, N>, Model, [Range<usize>; N]);

/// An array and its model, with a patch of the given shape.
fn around<const N: usize>(cases: &mut Cases<'_>, inner: [usize; N]) -> Result<Operand<N>> {
    let room = if cases.below(4) == 0 { 1 } else { 5 };
    let outer = inner.map(|len| len + cases.below(room));
    let (array, model) = cases.array(outer)?;
    Ok((array, model, somewhere(cases, inner, outer)))
}

pub fn operands<const N: usize>(cases: &mut Cases<'_>) -> Result<()>
where
    [usize; N]: Shape,
{
    let shape = cases.shape::<N>();
    let (a, mut a_model, in_a) = around(cases, shape)?;
    let (b, mut b_model, in_b) = around(cases, array::from_fn(|axis| shape[N - 1 - axis]))?;
    let (mut c, mut model, in_c) = around(cases, shape)?;
    let (x, y) = (patch_of(&mut a_model, &in_a), patch_of(&mut b_model, &in_b).reversed_axes());
    let (a, b) = (a.patch(in_a), b.patch(in_b).t());
    assert_eq!((a.dot(&b)?, b.dot(&a)?), ((&x * &y).sum(), (&x * &y).sum()));
    expect(&b.to_array(&cases.distribution(shape).0)?, &y.to_owned())?;

    c.patch_mut(in_c.clone()).add(2, &a, -3, &b)?;
    c.patch_mut(in_c.clone()).scale(5)?;
    c.patch_mut(in_c.clone()).axpy(7, &a)?;
    patch_of(&mut model, &in_c).assign(&(&x * 17 - &y * 15));
    expect(&c, &model)?;

    let filled = cases.patch(c.shape());
    c.patch_mut(in_c.clone()).copy_from(&b)?;
    c.patch_mut(filled.clone()).fill(9)?;
    patch_of(&mut model, &in_c).assign(&y);
    patch_of(&mut model, &filled).fill(9);
    expect(&c, &model)
}

pub fn matrices(cases: &mut Cases<'_>) -> Result<()> {
    let [rows, inner, columns] = cases.shape();
    let (a, mut a_model, in_a) = around(cases, [rows, inner])?;
    let (b, mut b_model, in_b) = around(cases, [columns, inner])?;
    let (c, mut model, in_c) = around(cases, [rows, columns])?;
    let [x, y] = [patch_of(&mut a_model, &in_a), patch_of(&mut b_model, &in_b)]
        .map(|it| it.into_dimensionality::<Ix2>().unwrap());
    let [alpha, beta] = [(); 2].map(|()| cases.below(4) as i64 - 1);
    let [a, b, mut c] = [a, b, c].map(|it| it.map(|it| it as f64).unwrap());
    c.patch_mut(in_c.clone()).matmul(
        alpha as f64,
        a.patch(in_a),
        b.patch(in_b).t(),
        beta as f64,
    )?;
    let mut changed = model.slice_mut(s![in_c[0].clone(), in_c[1].clone()]);
    changed *= beta;
    changed += &(x.dot(&y.t()) * alpha);
    expect(&c.map(|it| it as i64)?, &model)?;

    let (square, model) = cases.array([rows + inner; 2])?;
    let mut square = square.map(|it| it as f64)?;
    square.symmetrize()?;
    expect(&square.map(|it| (2.0 * it) as i64)?, &(&model + &model.t()))
}
