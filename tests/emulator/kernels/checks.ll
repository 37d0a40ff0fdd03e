; Finds bad accesses as they happen.

@sink = global [4096 x i8] zeroinitializer, align 256

; The pointer if the access is sound. Otherwise this notes a fault and gives harmless memory.
; The bounds are sorted (start, end) pairs, of which the first is (0, 0).
define ptr @check(ptr %pointer, i64 %size, i64 %alignment, i64 %writes) noinline {
entry:
  %address = ptrtoint ptr %pointer to i64
  %bounds = load ptr, ptr @state.bounds
  %count = load i64, ptr @state.bound_count
  %frame = call ptr @llvm.frameaddress.p0(i32 0)
  %top = load ptr, ptr @stack_top
  %above_frame = icmp ugt ptr %pointer, %frame
  %below_top = icmp ult ptr %pointer, %top
  %is_local = and i1 %above_frame, %below_top
  br i1 %is_local, label %allow, label %search
search:
  %low = phi i64 [0, %entry], [%next_low, %search]
  %high = phi i64 [%count, %entry], [%next_high, %search]
  %sum = add i64 %low, %high
  %middle = lshr i64 %sum, 1
  %start_at = getelementptr [2 x i64], ptr %bounds, i64 %middle, i64 0
  %start = load i64, ptr %start_at
  %before = icmp ult i64 %address, %start
  %next_low = select i1 %before, i64 %low, i64 %middle
  %next_high = select i1 %before, i64 %middle, i64 %high
  %left = sub i64 %next_high, %next_low
  %more = icmp ugt i64 %left, 1
  br i1 %more, label %search, label %judge
judge:
  %end_at = getelementptr [2 x i64], ptr %bounds, i64 %next_low, i64 1
  %end = load i64, ptr %end_at
  %room = call i64 @llvm.usub.sat.i64(i64 %end, i64 %address)
  %inside = icmp uge i64 %room, %size
  %mask = sub i64 %alignment, 1
  %excess = and i64 %address, %mask
  %aligned = icmp eq i64 %excess, 0
  %sound = and i1 %inside, %aligned
  br i1 %sound, label %allow, label %fault
allow:
  ret ptr %pointer
fault:
  %faults = call i64 @increase(ptr @state.faults, i64 1)
  %first = icmp eq i64 %faults, 1
  br i1 %first, label %note, label %divert
note:
  %block = load i64, ptr @block_number
  %thread = load i64, ptr @thread_number
  store i64 %address, ptr @state.fault_address
  store i64 %size, ptr @state.fault_size
  store i64 %alignment, ptr @state.fault_alignment
  store i64 %writes, ptr @state.fault_writes
  store i64 %block, ptr @state.fault_block
  store i64 %thread, ptr @state.fault_thread
  br label %divert
divert:
  ret ptr @sink
}

define void @poison(ptr %start, i64 %size) {
  call void @llvm.memset.p0.i64(ptr %start, i8 -1, i64 %size, i1 false)
  ret void
}
