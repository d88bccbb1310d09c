//! Each line that the compiler must refuse ends with the code of its error.

use farside::{Job, Messages, Result, Window};

fn access_without_an_epoch(window: &mut Window<u8>) -> Result<()> {
    window.put(0, 0, &[1]) //~ E0599
}

fn an_epoch_kept_after_its_closure(window: &mut Window<u8>) -> Result<()> {
    let mut kept = None;
    window.fence(|epoch| Ok(kept = Some(epoch)))?; //~ E0521
    kept.unwrap().put(0, 0, &[1])
}

fn an_epoch_in_a_thread_that_outlives_it(window: &mut Window<u8>) -> Result<()> {
    window.lock_all(|epoch| Ok(drop(std::thread::spawn(move || epoch.flush(0))))) //~ E0521
}

fn direct_access_kept_after_its_epoch(window: &mut Window<u8>) -> Result<()> {
    let mut kept = None;
    window.lock_all(|epoch| Ok(kept = epoch.direct(0)?))?; //~ E0521
    kept.unwrap().store(0, 1)
}

fn a_private_range_kept_after_its_fence(window: &mut Window<u8>) -> Result<()> {
    let mut kept = None;
    window.fence_with(.., |_, private| Ok(kept = Some(private)))?; //~ E0521
    Ok(kept.unwrap().fill(1))
}

fn epochs_nested_on_one_window(window: &mut Window<u8>) -> Result<()> {
    let inner = &mut *window;
    let mut body = move || inner.fence(|_| Ok(()));
    window.lock_all(|_| body()) //~ E0499
}

fn a_buffer_reused_while_a_request_has_it(window: &mut Window<u8>) -> Result<()> {
    let mut buffer = [0; 8];
    let borrowed = &mut buffer;
    window.lock_all(move |epoch| {
        let request = epoch.start_get(0, 0, borrowed)?;
        borrowed[0] = 1; //~ E0506
        request.wait().map(drop)
    })
}

fn a_buffer_reused_after_its_request_is_forgotten(window: &mut Window<u8>) -> Result<()> {
    let mut buffer = [0; 8];
    let borrowed = &mut buffer;
    window.lock_all(move |epoch| {
        std::mem::forget(epoch.start_get(0, 0, borrowed)?);
        epoch.put(0, 0, borrowed) //~ E0502
    })
}

fn a_buffer_freed_while_a_request_has_it(window: &mut Window<u8>) -> Result<()> {
    window.lock_all(|epoch| {
        let mut buffer = vec![0; 8];
        epoch.start_get(0, 0, &mut buffer).map(drop) //~ E0597
    })
}

fn a_request_kept_after_its_epoch(window: &mut Window<u8>, buffer: &mut [u8]) -> Result<()> {
    let mut kept = None;
    window.lock_all(|epoch| Ok(kept = Some(epoch.start_get(0, 0, buffer)?)))?; //~ E0521
    kept.unwrap().wait().map(drop)
}

fn a_guard_held_across_a_fence(window: &mut Window<u8>) -> Result<u8> {
    let part = window.local()?;
    window.fence(|_| Ok(()))?; //~ E0502
    Ok(part[0])
}

fn a_guard_held_across_a_lock(window: &mut Window<u8>) -> Result<()> {
    let mut part = window.local_mut()?;
    window.lock(0, |_| Ok(()))?; //~ E0499
    Ok(part.fill(1))
}

fn a_guard_held_across_a_post(window: &mut Window<u8>) -> Result<u8> {
    let part = window.local()?;
    window.post(&[], |_| Ok(()))?; //~ E0502
    Ok(part[0])
}

fn a_guard_held_while_its_region_is_detached(window: &mut Window<u8>) -> Result<u8> {
    let region = window.attach(1)?;
    let part = window.local_range(region.clone())?;
    window.detach(region.start)?; //~ E0502
    Ok(part[0])
}

fn a_reference_that_outlives_its_guard(window: &Window<u8>) -> &u8 {
    &window.local().unwrap()[0] //~ E0515
}

fn an_element_that_is_not_plain_data(job: &Job) {
    let _ = job.window::<bool>(1); //~ E0277
}

fn a_borrowed_buffer_without_a_scope(messages: &Messages, buffer: &mut [u8]) {
    let _ = messages.start_receive(0, 0, buffer); //~ E0277
}

fn a_lent_buffer_read_after_its_request_is_forgotten(messages: &Messages) -> Result<u8> {
    let mut buffer = [0; 8];
    let borrowed = &mut buffer;
    farside::scope(move |scope| {
        std::mem::forget(messages.start_receive(0, 0, scope.lend_mut(borrowed))?);
        Ok(borrowed[0]) //~ E0503
    })
}

fn a_lent_buffer_read_while_a_request_has_it(messages: &Messages, buffer: &mut [u8]) -> Result<u8> {
    farside::scope(|scope| {
        let lent = scope.lend_mut(buffer);
        messages.start_receive(0, 0, lent)?;
        Ok(lent[0]) //~ E0382
    })
}

fn a_buffer_freed_before_its_scope_ends(messages: &Messages) -> Result<()> {
    farside::scope(|scope| {
        let data = vec![0_u8; 8];
        messages.start_send(0, 0, scope.lend(&data)).map(drop) //~ E0597
    })
}

fn a_request_kept_after_its_scope(messages: &Messages, data: &[u8]) -> Result<()> {
    let mut kept = None;
    farside::scope(|scope| Ok(kept = Some(messages.start_send(0, 0, scope.lend(data))?))) //~ E0521
}

fn a_receive_into_a_shared_buffer(messages: &Messages, shared: std::sync::Arc<[u8]>) {
    let _ = messages.start_receive(0, 0, shared); //~ E0277
}

fn a_lent_request_as_a_future(messages: &Messages, data: &[u8]) -> Result<()> {
    fn is_a_future(_: impl Future) {}
    farside::scope(|scope| Ok(is_a_future(messages.start_send(0, 0, scope.lend(data))?))) //~ E0277
}

fn a_fetch_kept_after_its_epoch(window: &mut Window<u8>) -> Result<u8> {
    let mut kept = None;
    window.lock_all(|epoch| Ok(kept = Some(epoch.start_fetch_add(0, 0, 1)?)))?; //~ E0521
    kept.unwrap().wait()
}

fn a_vector_read_while_a_fetch_has_it(window: &mut Window<u8>) -> Result<u8> {
    window.lock_all(|epoch| {
        let buffer = vec![0; 8];
        epoch.start_get_owned(0, 0, buffer)?;
        Ok(buffer[0]) //~ E0382
    })
}

fn a_guard_on_an_open_window(open: &farside::OpenWindow<u8>) {
    let _ = open.local(); //~ E0599
}

fn a_guard_held_while_its_window_opens(window: Window<u8>) -> Result<u8> {
    let part = window.local()?;
    window.open()?.put(0, 0, &[1])?; //~ E0505
    Ok(part[0])
}

fn a_buffer_lent_to_an_open_window(open: &farside::OpenWindow<u8>) -> Result<()> {
    let mut buffer = [0; 8];
    open.epoch().start_get(0, 0, &mut buffer).map(std::mem::forget) //~ E0597
}

fn an_epoch_kept_after_its_window_closes(open: farside::OpenWindow<u8>) -> Result<()> {
    let epoch = open.epoch();
    open.close()?; //~ E0505
    epoch.put(0, 0, &[1])
}

fn direct_access_kept_after_its_window_closes(open: farside::OpenWindow<u8>) -> Result<()> {
    let part = open.direct(0)?.unwrap();
    open.close()?; //~ E0505
    part.store(0, 1)
}

fn a_fetch_kept_after_its_window_closes(open: farside::OpenWindow<u8>) -> Result<u8> {
    let fetch = open.start_swap(0, 0, 1)?;
    open.close()?; //~ E0505
    fetch.wait()
}

fn writes_in_a_read_only_epoch(window: &mut Window<u8>) -> Result<()> {
    window.read_only(|epoch| {
        epoch.put(0, 0, &[1])?; //~ E0599
        epoch.fetch_add(0, 0, 1)?; //~ E0599
        epoch.direct(0)?; //~ E0599
        epoch.epoch().put(0, 0, &[1]) //~ E0624
    })
}

fn a_write_through_a_guard_for_reading(window: &Window<u8>) -> Result<()> {
    Ok(window.local()?[0] = 1) //~ E0594
}

fn a_read_only_request_kept_after_its_epoch(window: &mut Window<u8>, out: &mut [u8]) -> Result<()> {
    let mut kept = None;
    window.read_only(|epoch| Ok(kept = Some(epoch.start_get(0, 0, out)?)))?; //~ E0521
    kept.unwrap().wait().map(drop)
}

fn a_guard_held_while_its_window_becomes_locks(window: Window<u8>) -> Result<u8> {
    let part = window.local()?;
    window.into_locks()?; //~ E0505
    Ok(part[0])
}

fn an_inner_epoch_kept_in_an_outer_one(locks: &farside::Locks<u8>) -> Result<()> {
    locks.lock(0, |_| {
        let mut kept = None;
        locks.lock(1, |inner| Ok(kept = Some(inner)))?; //~ E0521
        kept.unwrap().put(1, 0, &[1])
    })
}

fn a_window_taken_back_under_a_lock(locks: farside::Locks<u8>) -> Result<()> {
    locks.lock(0, |_| Ok(drop(locks.into_window()))) //~ E0505
}

type Bytes = farside::array::Array<u8, 1>;
type OpenBytes = farside::array::OpenArray<u8, 1>;

fn a_guard_or_a_collective_call_on_an_open_array(open: &OpenBytes) {
    let _ = open.local(); //~ E0599
    let _ = open.sum(); //~ E0599
}

fn a_guard_held_while_its_array_opens(array: Bytes) -> Result<u8> {
    let part = array.local()?;
    array.open()?.store([0], 1)?; //~ E0505
    Ok(part.as_slice()[0])
}

fn a_buffer_lent_to_an_open_array(open: &OpenBytes) -> Result<()> {
    let mut buffer = [0; 8];
    open.access().start_get([0..8], &mut buffer).map(std::mem::forget) //~ E0597
}

fn an_access_kept_after_its_array_closes(open: OpenBytes) -> Result<()> {
    let access = open.access();
    open.close()?; //~ E0505
    access.store([0], 1)
}

fn a_fetch_kept_after_its_array_closes(open: OpenBytes) -> Result<Vec<u8>> {
    let fetch = open.start_get_owned([0..8], vec![0; 8])?;
    open.close()?; //~ E0505
    fetch.wait()
}

fn writes_to_an_array_in_a_read_only_epoch(array: &mut Bytes) -> Result<()> {
    array.read_only(|array| {
        array.put([0..1], &[1])?; //~ E0599
        array.scatter(&[[0]], &[1])?; //~ E0599
        array.fetch_add([0], 1)?; //~ E0599
        array.0.store([0], 1)?; //~ E0616
        array.access().store([0], 1) //~ E0624
    })
}

fn a_write_through_an_arrays_guard_for_reading(array: &Bytes) -> Result<()> {
    Ok(array.local()?.view()[0] = 1) //~ E0594
}

fn a_fetch_kept_after_its_read_only_epoch(array: &mut Bytes) -> Result<Vec<u8>> {
    let mut kept = None;
    array.read_only(|array| Ok(kept = Some(array.start_get_owned([0..1], vec![0])?)))?; //~ E0521
    kept.unwrap().wait()
}

fn exposed_memory_read_in_its_scope(job: &Job, cells: &mut [u8]) -> Result<u8> {
    job.expose(cells, |_| Ok(cells[0])) //~ E0502
}

fn exposed_memory_freed_in_its_scope(job: &Job, mut cells: Vec<u8>) -> Result<()> {
    job.expose(&mut cells, |_| Ok(drop(cells))) //~ E0505
}

fn one_slice_exposed_twice(job: &Job, cells: &mut [u8]) -> Result<()> {
    let again = |cells: &mut [u8]| job.expose(cells, |_| Ok(()));
    let first = &mut *cells;
    job.expose(first, |_| again(cells)) //~ E0500
}

fn an_exposed_window_returned(job: &Job) -> Result<()> {
    job.expose(&mut [0_u8], |window| Ok(window)).map(drop) //~ lifetime
}

fn an_exposed_window_kept_open(job: &Job) -> Result<()> {
    let mut kept = None;
    job.expose(&mut [0_u8], |window| Ok(kept = Some(window.open()?))) //~ E0521
}

fn an_exposed_window_kept_as_locks(job: &Job) -> Result<()> {
    let mut kept = None;
    job.expose(&mut [0_u8], |window| Ok(kept = Some(window.into_locks()?))) //~ E0521
}

fn an_exposed_window_swapped_with_an_allocated_one(job: &Job, other: &mut Window<u8>) -> Result<()> {
    job.expose(&mut [0_u8], |mut window| Ok(std::mem::swap(&mut window, other))) //~ E0308
}

fn an_exposed_window_swapped_with_an_outer_one(job: &Job) -> Result<()> {
    job.expose(&mut [0_u8], |mut a| job.expose(&mut [0], |b| Ok(a = b))) //~ E0521
}

fn an_exposed_window_in_a_thread_that_outlives_it(job: &Job) -> Result<()> {
    job.expose(&mut [0_u8], |it| Ok(drop(std::thread::spawn(move || it.len())))) //~ E0521
}

fn a_guard_of_a_leaked_window_kept_after_its_scope(job: &Job) -> Result<()> {
    let mut kept = None;
    job.expose(&mut [0_u8], |it| Ok(kept = Some(Box::leak(Box::new(it)).local()?))) //~ E0521
}

fn a_segment_kept_after_its_scope(node: &farside::dsm::Node) {
    let mut kept = None;
    node.expose(&mut [0], |segment| kept = Some(segment)); //~ E0521
}

fn a_global_pointer_followed_like_a_plain_one(pointer: farside::GlobalPtr<u8>) -> u8 {
    *pointer //~ E0614
}

fn a_reference_put_in_a_heap(heap: &farside::Heap) -> Result<()> {
    heap.alloc_value(&7_u8).map(drop) //~ E0277
}

fn a_reference_forged_out_of_a_heap(heap: &farside::Heap, at: farside::GlobalPtr<u64>) {
    heap.read(at.cast::<&'static u8>()); //~ E0277
}

fn a_reference_kept_from_the_choice_of_a_field(pair: farside::GlobalPtr<[u8; 2]>) -> u8 {
    let mut kept = None;
    pair.field(|it| &kept.insert(it)[0]); //~ E0521
    0
}

fn a_heap_dropped_under_a_request(heap: farside::Heap, at: farside::GlobalPtr<u8>) -> Result<u8> {
    let request = heap.start_fetch_add(at, 1)?;
    drop(heap); //~ E0505
    request.wait()
}

fn a_vector_read_while_a_heap_fills_it(heap: &farside::Heap, out: Vec<u8>) -> Result<u8> {
    heap.start_get(farside::GlobalPtr::NULL, out)?;
    Ok(out[0]) //~ E0382
}

fn a_heaps_bytes_borrowed(heap: &farside::UntypedHeap, at: farside::GlobalAddress) -> &u8 {
    heap.as_ptr(at, 1).unwrap().unwrap().as_ref() //~ E0133
}

fn an_untyped_epoch_kept_after_its_unlock(window: &mut farside::UntypedWindow) -> Result<()> {
    let epoch = window.epoch(0)?;
    window.unlock(0)?; //~ E0502
    epoch.put(0, 0, &[1])
}

fn an_untyped_request_on_a_local_buffer(window: &farside::UntypedWindow) -> Result<()> {
    let mut buffer = [0];
    window.epoch(0)?.start_get(0, 0, &mut buffer).map(drop) //~ E0597
}

fn an_exposed_window_given_to_an_outer_scoped_thread(job: &Job) -> Result<()> {
    std::thread::scope(|outer| {
        job.expose(&mut [0_u8], |it| Ok(drop(outer.spawn(move || it.len())))) //~ E0521
    })
}

fn an_exposed_window_hidden_in_a_closure(job: &Job) -> Result<Box<dyn Fn() -> usize>> {
    job.expose(&mut [0_u8], |it| Ok(Box::new(move || it.len()) as Box<_>)) //~ lifetime
}

fn an_exposed_window_thrown_as_a_panic(job: &Job) -> Result<()> {
    job.expose(&mut [0_u8], |it| std::panic::panic_any(it)) //~ E0521
}

fn an_exposed_windows_scope_shortened<'short, 'long: 'short>(
    window: Window<u8, farside::Borrowed<'long>>,
) -> Window<u8, farside::Borrowed<'short>> {
    window //~ lifetime
}

fn an_open_epochs_buffers_shortened<'a>(open: &'a farside::OpenWindow<u8>) {
    let _: farside::Epoch<'a, 'a, u8> = open.epoch(); //~ lifetime
}

fn a_guard_on_locks(locks: &farside::Locks<u8>) {
    let _ = locks.local(); //~ E0599
}

fn a_read_only_epoch_passed_as_one_that_writes(window: &mut Window<u8>) -> Result<()> {
    fn write(epoch: &farside::Epoch<u8>) {}
    window.read_only(|epoch| Ok(write(epoch))) //~ E0308
}

fn a_heaps_request_in_a_thread_that_outlives_it(heap: farside::Heap) -> Result<()> {
    let request = heap.start_get(farside::GlobalPtr::NULL, vec![0_u8])?; //~ E0597
    Ok(drop(std::thread::spawn(move || request.wait())))
}

fn an_atomic_on_a_struct_with_padding(heap: &farside::Heap, at: farside::GlobalPtr<(u8, u32)>) {
    heap.swap(at, (0, 0)); //~ E0277
}
