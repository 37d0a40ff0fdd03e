; Twins of the instructions at which a warp's lanes meet. Lanes that never all meet are found by
; the scheduler in grid.ll.

%Lane = type { i32, i32, i32, i32, i32, i32 }  ; mask, kind, value, source; picked value, ballot
@lanes = global [1024 x %Lane] zeroinitializer
@arrived = global [32 x i32] zeroinitializer  ; For each warp, the lanes that wait for others.

define void @reset_warps() {
  call void @llvm.memset.p0.i64(ptr @arrived, i8 0, i64 128, i1 false)
  ret void
}

define i32 @twin.read.ptx.sreg.laneid() alwaysinline {
  %thread = call i32 @word(ptr @thread_number)
  %lane = and i32 %thread, 31
  ret i32 %lane
}

define i32 @twin.read.ptx.sreg.warpsize() alwaysinline {
  ret i32 32
}

define i32 @twin.lanemask_lt() alwaysinline {
  %lane = call i32 @twin.read.ptx.sreg.laneid()
  %bit = shl i32 1, %lane
  %below = sub i32 %bit, 1
  ret i32 %below
}

; A field of a lane of the running thread's warp.
define ptr @field(i32 %lane, i32 %field) alwaysinline {
  %thread = call i32 @word(ptr @thread_number)
  %first = and i32 %thread, -32
  %number = or i32 %first, %lane
  %record = getelementptr %Lane, ptr @lanes, i32 %number
  %at = getelementptr i32, ptr %record, i32 %field
  ret ptr %at
}

define i32 @get(i32 %lane, i32 %field) alwaysinline {
  %at = call ptr @field(i32 %lane, i32 %field)
  %value = load i32, ptr %at
  ret i32 %value
}

define void @set(i32 %lane, i32 %field, i32 %value) alwaysinline {
  %at = call ptr @field(i32 %lane, i32 %field)
  store i32 %value, ptr %at
  ret void
}

define i1 @names(i32 %mask, i32 %lane) alwaysinline {
  %shifted = lshr i32 %mask, %lane
  %named = trunc i32 %shifted to i1
  ret i1 %named
}

; Waits until all lanes of the mask have come with the same mask and kind of instruction.
; A lane that leaves itself out of the mask waits for ever.
define void @meet(i32 %mask, i32 %kind, i32 %value, i32 %source) noinline {
entry:
  %lane = call i32 @twin.read.ptx.sreg.laneid()
  call void @set(i32 %lane, i32 0, i32 %mask)
  call void @set(i32 %lane, i32 1, i32 %kind)
  call void @set(i32 %lane, i32 2, i32 %value)
  call void @set(i32 %lane, i32 3, i32 %source)
  call i64 @increase(ptr @progress, i64 1)
  %thread = load i64, ptr @thread_number
  %warp = lshr i64 %thread, 5
  %arrived_at = getelementptr i32, ptr @arrived, i64 %warp
  %earlier = load i32, ptr %arrived_at
  %bit = shl i32 1, %lane
  %arrived = or i32 %earlier, %bit
  store i32 %arrived, ptr %arrived_at
  %present = and i32 %arrived, %mask
  %complete = icmp eq i32 %present, %mask
  br i1 %complete, label %last, label %test
last:
  call void @exchange(i32 %mask, i32 %kind, ptr %arrived_at)
  br label %test
test:
  %waiting = load volatile i32, ptr %arrived_at
  %waits = call i1 @names(i32 %waiting, i32 %lane)
  br i1 %waits, label %wait, label %done
wait:
  call void @yield()
  br label %test
done:
  ret void
}

; If the lanes agree, this gives each its results and lets it go on.
define void @exchange(i32 %mask, i32 %kind, ptr %arrived_at) {
entry:
  br label %poll
poll:
  %voter = phi i32 [0, %entry], [%next_voter, %polled]
  %votes = phi i32 [0, %entry], [%all_votes, %polled]
  %votes_too = call i1 @names(i32 %mask, i32 %voter)
  %its_mask = call i32 @get(i32 %voter, i32 0)
  %its_kind = call i32 @get(i32 %voter, i32 1)
  %other_mask = icmp ne i32 %its_mask, %mask
  %other_kind = icmp ne i32 %its_kind, %kind
  %other = or i1 %other_mask, %other_kind
  %elsewhere = and i1 %votes_too, %other
  br i1 %elsewhere, label %done, label %polled
polled:
  %its_value = call i32 @get(i32 %voter, i32 2)
  %low_bit = and i32 %its_value, 1
  %vote = shl i32 %low_bit, %voter
  %all_votes = or i32 %votes, %vote
  %ballot = and i32 %all_votes, %mask
  %next_voter = add i32 %voter, 1
  %more_voters = icmp ult i32 %next_voter, 32
  br i1 %more_voters, label %poll, label %deal
deal:
  %lane = phi i32 [0, %polled], [%next_lane, %dealt]
  %takes_part = call i1 @names(i32 %mask, i32 %lane)
  br i1 %takes_part, label %give, label %dealt
give:
  %source = call i32 @get(i32 %lane, i32 3)
  %value = call i32 @get(i32 %source, i32 2)
  %defined = call i1 @names(i32 %mask, i32 %source)
  %picked = select i1 %defined, i32 %value, i32 -1
  call void @set(i32 %lane, i32 4, i32 %picked)
  call void @set(i32 %lane, i32 5, i32 %ballot)
  br label %dealt
dealt:
  %next_lane = add i32 %lane, 1
  %more_lanes = icmp ult i32 %next_lane, 32
  br i1 %more_lanes, label %deal, label %release
release:
  %arrived = load i32, ptr %arrived_at
  %left = xor i32 %arrived, %mask
  store i32 %left, ptr %arrived_at
  br label %done
done:
  ret void
}

define void @twin.bar.warp.sync(i32 %mask) {
  call void @meet(i32 %mask, i32 8, i32 0, i32 0)
  ret void
}

; The modes are index, up, down and butterfly. The control word is that of PTX's shfl.sync.
define {i32, i1} @twin.shfl.sync.i32(i32 %mask, i32 %mode, i32 %value, i32 %operand, i32 %control) {
  %lane = call i32 @twin.read.ptx.sreg.laneid()
  %offset = and i32 %operand, 31
  %high_control = lshr i32 %control, 8
  %segment = and i32 %high_control, 31
  %within = xor i32 %segment, 31
  %base = and i32 %lane, %segment
  %clamp = and i32 %control, %within
  %limit = or i32 %base, %clamp
  %index = and i32 %offset, %within
  %indexed = or i32 %base, %index
  %up = sub i32 %lane, %offset
  %down = add i32 %lane, %offset
  %butterfly = xor i32 %lane, %offset
  %with_index = insertelement <4 x i32> poison, i32 %indexed, i32 0
  %with_up = insertelement <4 x i32> %with_index, i32 %up, i32 1
  %with_down = insertelement <4 x i32> %with_up, i32 %down, i32 2
  %choices = insertelement <4 x i32> %with_down, i32 %butterfly, i32 3
  %wanted = extractelement <4 x i32> %choices, i32 %mode
  %is_up = icmp eq i32 %mode, 1
  %not_below = icmp sge i32 %wanted, %limit
  %not_above = icmp sle i32 %wanted, %limit
  %in_range = select i1 %is_up, i1 %not_below, i1 %not_above
  %source = select i1 %in_range, i32 %wanted, i32 %lane
  call void @meet(i32 %mask, i32 %mode, i32 %value, i32 %source)
  %picked = call i32 @get(i32 %lane, i32 4)
  %half = insertvalue {i32, i1} poison, i32 %picked, 0
  %result = insertvalue {i32, i1} %half, i1 %in_range, 1
  ret {i32, i1} %result
}

; The modes are all, any, equal and ballot.
define {i32, i1} @twin.vote.sync(i32 %mask, i32 %mode, i1 %predicate) {
  %kind = add i32 %mode, 4
  %value = zext i1 %predicate to i32
  call void @meet(i32 %mask, i32 %kind, i32 %value, i32 0)
  %lane = call i32 @twin.read.ptx.sreg.laneid()
  %ballot = call i32 @get(i32 %lane, i32 5)
  %all = icmp eq i32 %ballot, %mask
  %any = icmp ne i32 %ballot, 0
  %equal = icmp eq i1 %all, %any
  %is_all = icmp eq i32 %mode, 0
  %is_any = icmp eq i32 %mode, 1
  %any_or_equal = select i1 %is_any, i1 %any, i1 %equal
  %verdict = select i1 %is_all, i1 %all, i1 %any_or_equal
  %half = insertvalue {i32, i1} poison, i32 %ballot, 0
  %result = insertvalue {i32, i1} %half, i1 %verdict, 1
  ret {i32, i1} %result
}
