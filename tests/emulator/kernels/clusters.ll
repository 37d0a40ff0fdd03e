; Twins of the instructions of thread block clusters. Each block of a cluster runs in its own copy
; of this program, and clusters.py gives the copies their turns.

; Written and read by clusters.py.
@state.block = global i64 0
@state.rank = global i64 0
@state.ranks = global i64 0
@state.distances = global [16 x i64] zeroinitializer  ; From this block's shared memory to each one's.
; For each thread, its arrivals and waits so far, or the greatest number once it has returned.
@state.steps = global [1024 x i64] zeroinitializer
@state.fewest_steps = global i64 0  ; Of any thread in the cluster.

define void @start_block() {
  %block = load i64, ptr @state.block
  store i64 %block, ptr @block_number
  call void @for_each_thread(ptr @create_fiber)
  call void @reset_block()
  ret void
}

define void @continue_block() {
  call void @run_rounds()
  ret void
}

define ptr @steps() alwaysinline {
  %thread = load i64, ptr @thread_number
  %steps = getelementptr i64, ptr @state.steps, i64 %thread
  ret ptr %steps
}

define void @leave_cluster() alwaysinline {
  %steps = call ptr @steps()
  store i64 -1, ptr %steps
  ret void
}

; Arrivals are the odd steps and waits the even ones. A thread that breaks this order waits for ever.
define void @step(i1 %arrives) alwaysinline {
entry:
  %steps_at = call ptr @steps()
  %steps = call i64 @increase(ptr %steps_at, i64 1)
  %odd = trunc i64 %steps to i1
  %in_order = icmp eq i1 %odd, %arrives
  %arrival = sub i64 %steps, 1
  %awaited = select i1 %arrives, i64 0, i64 %arrival
  br label %test
test:
  %fewest = load volatile i64, ptr @state.fewest_steps
  %reached = icmp uge i64 %fewest, %awaited
  %passes = and i1 %reached, %in_order
  br i1 %passes, label %done, label %wait
wait:
  call void @yield()
  br label %test
done:
  call i64 @increase(ptr @progress, i64 1)
  ret void
}

define void @twin.cluster.arrive() alwaysinline {
  call void @step(i1 true)
  ret void
}

define void @twin.cluster.wait() alwaysinline {
  call void @step(i1 false)
  ret void
}

define void @twin.cluster.sync() alwaysinline {
  call void @twin.cluster.arrive()
  call void @twin.cluster.wait()
  ret void
}

define i32 @twin.cluster.ctarank() alwaysinline {
  %rank = call i32 @word(ptr @state.rank)
  ret i32 %rank
}

define i32 @twin.cluster.nctarank() alwaysinline {
  %ranks = call i32 @word(ptr @state.ranks)
  ret i32 %ranks
}

; A rank outside the cluster gives a null pointer.
define i64 @twin.cluster.mapa(i64 %own, i32 %rank) alwaysinline {
  %ranks = call i32 @word(ptr @state.ranks)
  %exists = icmp ult i32 %rank, %ranks
  %index = select i1 %exists, i32 %rank, i32 0
  %distance_at = getelementptr i64, ptr @state.distances, i32 %index
  %distance = load i64, ptr %distance_at
  %other = add i64 %own, %distance
  %address = select i1 %exists, i64 %other, i64 0
  ret i64 %address
}
