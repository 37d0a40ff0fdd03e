; Runs a grid: one block after another, and one thread after another, both in a scattered order.
; If threads wait for each other, each gets a fiber, and they take turns.

; Written and read by kernel.py. Blocks and threads are numbered with x running fastest.
@state.grid_x = global i64 0
@state.grid_y = global i64 0
@state.grid_z = global i64 0
@state.block_x = global i64 0
@state.block_y = global i64 0
@state.block_z = global i64 0
@state.blocks = global i64 0
@state.threads = global i64 0
@state.block_step = global i64 0
@state.thread_step = global i64 0
@state.dynamic_bytes = global i64 0
@state.arguments = global i64 0
@state.bounds = global i64 0
@state.bound_count = global i64 0
@state.fibers = global i64 0
@state.fiber_bytes = global i64 0
@state.faults = global i64 0
@state.fault_address = global i64 0
@state.fault_size = global i64 0
@state.fault_alignment = global i64 0
@state.fault_writes = global i64 0
@state.fault_block = global i64 0
@state.fault_thread = global i64 0
@state.stuck = global i64 0

@block_number = global i64 0
@thread_number = global i64 0
@stack_top = global ptr null

; Made for each kernel by translation.py.
@uses_fibers = external constant i1
declare void @thread(ptr)
declare void @poison_shared_memory()

declare i32 @getcontext(ptr)
declare void @makecontext(ptr, ptr, i32, ...)
declare i32 @setcontext(ptr)
declare i32 @_setjmp(ptr) returns_twice
declare void @_longjmp(ptr, i32) noreturn

define void @launch() {
  %fibers = load i1, ptr @uses_fibers
  br i1 %fibers, label %cooperative, label %independent
cooperative:
  call void @for_each_thread(ptr @create_fiber)
  call void @for_each_block(ptr @run_fibers)
  ret void
independent:
  %top = call ptr @llvm.frameaddress.p0(i32 0)
  store ptr %top, ptr @stack_top
  call void @for_each_block(ptr @run_threads)
  ret void
}

define void @for_each_block(ptr %body) alwaysinline {
  call void @for_each(ptr @block_number, ptr @state.blocks, ptr @state.block_step, ptr %body)
  ret void
}

define void @for_each_thread(ptr %body) alwaysinline {
  call void @for_each(ptr @thread_number, ptr @state.threads, ptr @state.thread_step, ptr %body)
  ret void
}

; Calls the body with the variable at step, 2 step, ..., 0, all modulo the count.
define void @for_each(ptr %variable, ptr %count_at, ptr %step_at, ptr %body) alwaysinline {
entry:
  %count = load i64, ptr %count_at
  %step = load i64, ptr %step_at
  br label %loop
loop:
  %previous = phi i64 [0, %entry], [%number, %loop]
  %sum = add i64 %previous, %step
  %wrapped = sub i64 %sum, %count
  %number = call i64 @llvm.umin.i64(i64 %sum, i64 %wrapped)
  store i64 %number, ptr %variable
  call void %body()
  %last = icmp eq i64 %number, 0
  br i1 %last, label %done, label %loop
done:
  ret void
}

define void @run_threads() {
  call void @poison_shared_memory()
  call void @for_each_thread(ptr @run_thread)
  ret void
}

define void @run_thread() {
  %packed = load ptr, ptr @state.arguments
  call void @thread(ptr %packed)
  ret void
}

define i64 @increase(ptr %counter, i64 %amount) {
  %old = load i64, ptr %counter
  %new = add i64 %old, %amount
  store i64 %new, ptr %counter
  ret i64 %new
}

; Fibers. Each one's memory is a ucontext_t, whose head is alike on all of 64-bit Linux, a jmp_buf
; and its stack. A fiber serves the same thread of every block. The context only starts it, since
; swapping contexts costs a system call.

%ContextHead = type { i64, ptr, ptr, i32, i64 }  ; flags, link, stack, its flags, its size
@scheduler = global [8192 x i8] zeroinitializer, align 64
@running = global i64 0  ; The threads of this block that have not returned.
@waiting = global i64 0  ; Those of them that are at the barrier.
@barriers_passed = global i64 0
@progress = global i64 0  ; Grows whenever a thread returns or starts to wait.

define ptr @fiber() {
  %first = load ptr, ptr @state.fibers
  %size = load i64, ptr @state.fiber_bytes
  %number = load i64, ptr @thread_number
  %offset = mul i64 %number, %size
  %fiber = getelementptr i8, ptr %first, i64 %offset
  ret ptr %fiber
}

define ptr @resumption() {
  %fiber = call ptr @fiber()
  %buffer = getelementptr i8, ptr %fiber, i64 7168
  ret ptr %buffer
}

define void @switch(ptr %from, ptr %to) noinline {
  %resumed = call i32 @_setjmp(ptr %from) returns_twice
  %leaving = icmp eq i32 %resumed, 0
  br i1 %leaving, label %leave, label %back
leave:
  call void @_longjmp(ptr %to, i32 1)
  unreachable
back:
  ret void
}

define void @create_fiber() noinline {
  %fiber = call ptr @fiber()
  call i32 @getcontext(ptr %fiber)
  %size = load i64, ptr @state.fiber_bytes
  %stack = getelementptr i8, ptr %fiber, i64 8192
  %stack_size = sub i64 %size, 8192
  %link_at = getelementptr %ContextHead, ptr %fiber, i32 0, i32 1
  %stack_at = getelementptr %ContextHead, ptr %fiber, i32 0, i32 2
  %stack_size_at = getelementptr %ContextHead, ptr %fiber, i32 0, i32 4
  store ptr null, ptr %link_at
  store ptr %stack, ptr %stack_at
  store i64 %stack_size, ptr %stack_size_at
  call void (ptr, ptr, i32, ...) @makecontext(ptr %fiber, ptr @fiber_main, i32 0)
  %resumed = call i32 @_setjmp(ptr @scheduler) returns_twice
  %leaving = icmp eq i32 %resumed, 0
  br i1 %leaving, label %start, label %back
start:
  call i32 @setcontext(ptr %fiber)
  unreachable
back:
  ret void
}

define void @fiber_main() {
  call void @yield()
  br label %loop
loop:
  call void @run_thread()
  call i64 @increase(ptr @running, i64 -1)
  call void @yield_until_changed(ptr @block_number)
  br label %loop
}

define void @yield() {
  %own = call ptr @resumption()
  call void @switch(ptr %own, ptr @scheduler)
  ret void
}

define void @yield_until_changed(ptr %watched) noinline {
  %before = load volatile i64, ptr %watched
  call i64 @increase(ptr @progress, i64 1)
  br label %loop
loop:
  call void @yield()
  %now = load volatile i64, ptr %watched
  %same = icmp eq i64 %now, %before
  br i1 %same, label %loop, label %done
done:
  ret void
}

define void @resume_fiber() {
  %fiber = call ptr @fiber()
  %size = load i64, ptr @state.fiber_bytes
  %top = getelementptr i8, ptr %fiber, i64 %size
  store ptr %top, ptr @stack_top
  %target = call ptr @resumption()
  call void @switch(ptr @scheduler, ptr %target)
  ret void
}

define void @run_fibers() {
  %stuck = load i64, ptr @state.stuck
  %given_up = icmp ne i64 %stuck, 0
  br i1 %given_up, label %done, label %start
start:
  call void @reset_block()
  call void @run_rounds()
  br label %done
done:
  ret void
}

define void @reset_block() alwaysinline {
  call void @poison_shared_memory()
  call void @reset_warps()
  %threads = load i64, ptr @state.threads
  store i64 %threads, ptr @running
  store i64 0, ptr @waiting
  ret void
}

; As on the device, a barrier opens once every thread has reached it or has returned.
; If it stays shut and no thread moves, the block is stuck, unless the rest of a cluster frees it.
define void @run_rounds() alwaysinline {
  br label %round
round:
  %before = load volatile i64, ptr @progress
  call void @for_each_thread(ptr @resume_fiber)
  %running = load volatile i64, ptr @running
  %waiting = load volatile i64, ptr @waiting
  %all_wait = icmp eq i64 %running, %waiting
  br i1 %all_wait, label %open, label %shut
open:
  store i64 0, ptr @waiting
  call i64 @increase(ptr @barriers_passed, i64 1)
  %finished = icmp eq i64 %running, 0
  br i1 %finished, label %done, label %round
shut:
  %after = load volatile i64, ptr @progress
  %moved = icmp ne i64 %after, %before
  br i1 %moved, label %round, label %give_up
give_up:
  %block = load i64, ptr @block_number
  %counted_from_one = add i64 %block, 1
  store i64 %counted_from_one, ptr @state.stuck
  br label %done
done:
  ret void
}
