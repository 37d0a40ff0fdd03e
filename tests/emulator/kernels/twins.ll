; Twins of NVVM's intrinsics (llvm.nvvm.NAME becomes twin.NAME), and of inline PTX.

define void @twin.barrier0() {
  call i64 @increase(ptr @waiting, i64 1)
  call void @yield_until_changed(ptr @barriers_passed)
  ret void
}

; Special registers

define i32 @word(ptr %at) alwaysinline {
  %wide = load i64, ptr %at
  %word = trunc i64 %wide to i32
  ret i32 %word
}

; The number is x + width (y + height z).
define i32 @coordinate(ptr %number_at, ptr %width_at, ptr %height_at, i32 %axis) alwaysinline {
  %number = call i32 @word(ptr %number_at)
  %width = call i32 @word(ptr %width_at)
  %height = call i32 @word(ptr %height_at)
  %x = urem i32 %number, %width
  %row = udiv i32 %number, %width
  %y = urem i32 %row, %height
  %z = udiv i32 %row, %height
  %with_x = insertelement <3 x i32> poison, i32 %x, i32 0
  %with_y = insertelement <3 x i32> %with_x, i32 %y, i32 1
  %with_z = insertelement <3 x i32> %with_y, i32 %z, i32 2
  %coordinate = extractelement <3 x i32> %with_z, i32 %axis
  ret i32 %coordinate
}

define i32 @twin.read.ptx.sreg.tid.x() alwaysinline {
  %r = call i32 @coordinate(ptr @thread_number, ptr @state.block_x, ptr @state.block_y, i32 0)
  ret i32 %r
}

define i32 @twin.read.ptx.sreg.tid.y() alwaysinline {
  %r = call i32 @coordinate(ptr @thread_number, ptr @state.block_x, ptr @state.block_y, i32 1)
  ret i32 %r
}

define i32 @twin.read.ptx.sreg.tid.z() alwaysinline {
  %r = call i32 @coordinate(ptr @thread_number, ptr @state.block_x, ptr @state.block_y, i32 2)
  ret i32 %r
}

define i32 @twin.read.ptx.sreg.ntid.x() alwaysinline {
  %r = call i32 @word(ptr @state.block_x)
  ret i32 %r
}

define i32 @twin.read.ptx.sreg.ntid.y() alwaysinline {
  %r = call i32 @word(ptr @state.block_y)
  ret i32 %r
}

define i32 @twin.read.ptx.sreg.ntid.z() alwaysinline {
  %r = call i32 @word(ptr @state.block_z)
  ret i32 %r
}

define i32 @twin.read.ptx.sreg.ctaid.x() alwaysinline {
  %r = call i32 @coordinate(ptr @block_number, ptr @state.grid_x, ptr @state.grid_y, i32 0)
  ret i32 %r
}

define i32 @twin.read.ptx.sreg.ctaid.y() alwaysinline {
  %r = call i32 @coordinate(ptr @block_number, ptr @state.grid_x, ptr @state.grid_y, i32 1)
  ret i32 %r
}

define i32 @twin.read.ptx.sreg.ctaid.z() alwaysinline {
  %r = call i32 @coordinate(ptr @block_number, ptr @state.grid_x, ptr @state.grid_y, i32 2)
  ret i32 %r
}

define i32 @twin.read.ptx.sreg.nctaid.x() alwaysinline {
  %r = call i32 @word(ptr @state.grid_x)
  ret i32 %r
}

define i32 @twin.read.ptx.sreg.nctaid.y() alwaysinline {
  %r = call i32 @word(ptr @state.grid_y)
  ret i32 %r
}

define i32 @twin.read.ptx.sreg.nctaid.z() alwaysinline {
  %r = call i32 @word(ptr @state.grid_z)
  ret i32 %r
}

; Inline PTX

define float @twin.cvt.f32.f16(i16 %bits) {
  %half = bitcast i16 %bits to half
  %single = fpext half %half to float
  ret float %single
}

define i16 @twin.cvt.rn.f16.f32(float %single) {
  %half = fptrunc float %single to half
  %bits = bitcast half %half to i16
  ret i16 %bits
}

; Few processors convert directly. Rounding to odd on the way keeps the second rounding right.
define i16 @twin.cvt.rn.f16.f64(double %value) {
  %nearest = fptrunc double %value to float
  %back = fpext float %nearest to double
  %size = call double @llvm.fabs.f64(double %value)
  %back_size = call double @llvm.fabs.f64(double %back)
  %grew = fcmp ogt double %back_size, %size
  %inexact = fcmp one double %back, %value
  %excess = zext i1 %grew to i32
  %sticky = zext i1 %inexact to i32
  %nearest_bits = bitcast float %nearest to i32
  %truncated = sub i32 %nearest_bits, %excess
  %odd_bits = or i32 %truncated, %sticky
  %odd = bitcast i32 %odd_bits to float
  %bits = call i16 @twin.cvt.rn.f16.f32(float %odd)
  ret i16 %bits
}

define i64 @twin.mul.hi.u64(i64 %a, i64 %b) {
  %wide_a = zext i64 %a to i128
  %wide_b = zext i64 %b to i128
  %product = mul i128 %wide_a, %wide_b
  %shifted = lshr i128 %product, 64
  %high = trunc i128 %shifted to i64
  ret i64 %high
}

define i32 @twin.dynamic_smem_size() {
  %size = call i32 @word(ptr @state.dynamic_bytes)
  ret i32 %size
}

define i64 @twin.mad.wide.s32(i32 %a, i32 %b, i64 %word) {
  %x = sext i32 %a to i64
  %y = sext i32 %b to i64
  %product = mul i64 %x, %y
  %sum = add i64 %product, %word
  ret i64 %sum
}

define i64 @twin.mov.b64(i64 %value) {
  ret i64 %value
}

define i64 @twin.brev.b64(i64 %value) {
  %reversed = call i64 @llvm.bitreverse.i64(i64 %value)
  ret i64 %reversed
}

; The range must be readable, and both of its ends aligned.
define void @twin.cp.async.bulk.prefetch(i64 %address, i32 %bytes) {
  %size = zext i32 %bytes to i64
  %start = inttoptr i64 %address to ptr
  %end = getelementptr i8, ptr %start, i64 %size
  call ptr @check(ptr %start, i64 %size, i64 16, i64 0)
  call ptr @check(ptr %end, i64 0, i64 16, i64 0)
  ret void
}

define i32 @twin.prmt(i32 %low, i32 %high, i32 %digits) {
  %first = insertelement <2 x i32> poison, i32 %low, i32 0
  %both = insertelement <2 x i32> %first, i32 %high, i32 1
  %bytes = bitcast <2 x i32> %both to <8 x i8>
  br label %pick
pick:
  %k = phi i32 [0, %0], [%next, %pick]
  %partial = phi <4 x i8> [poison, %0], [%picked, %pick]
  %shift = mul i32 %k, 4
  %rest = lshr i32 %digits, %shift
  %digit = and i32 %rest, 7
  %byte = extractelement <8 x i8> %bytes, i32 %digit
  %picked = insertelement <4 x i8> %partial, i8 %byte, i32 %k
  %next = add i32 %k, 1
  %more = icmp ult i32 %next, 4
  br i1 %more, label %pick, label %done
done:
  %word = bitcast <4 x i8> %picked to i32
  ret i32 %word
}

; The 16 signed bytes that the four lanes from %first hold.
define <16 x i32> @bytes_of_lanes(i32 %word, i32 %first) {
  br label %fetch
fetch:
  %k = phi i32 [0, %0], [%next, %fetch]
  %partial = phi <4 x i32> [poison, %0], [%words, %fetch]
  %lane = add i32 %first, %k
  %found = call {i32, i1} @twin.shfl.sync.i32(i32 -1, i32 0, i32 %word, i32 %lane, i32 31)
  %value = extractvalue {i32, i1} %found, 0
  %words = insertelement <4 x i32> %partial, i32 %value, i32 %k
  %next = add i32 %k, 1
  %more = icmp ult i32 %next, 4
  br i1 %more, label %fetch, label %done
done:
  %bytes = bitcast <4 x i32> %words to <16 x i8>
  %wide = sext <16 x i8> %bytes to <16 x i32>
  ret <16 x i32> %wide
}

; Lane 4 g + t has the row that lanes from 4 g hold, and the column that those from 8 t + %odd do.
define i32 @add_16_products(i32 %sum, i32 %a, i32 %b, i32 %odd) {
  %lane = call i32 @twin.read.ptx.sreg.laneid()
  %row = and i32 %lane, 28
  %t = and i32 %lane, 3
  %even = mul i32 %t, 8
  %column = add i32 %even, %odd
  %x = call <16 x i32> @bytes_of_lanes(i32 %a, i32 %row)
  %y = call <16 x i32> @bytes_of_lanes(i32 %b, i32 %column)
  %products = mul <16 x i32> %x, %y
  %total = call i32 @llvm.vector.reduce.add.v16i32(<16 x i32> %products)
  %result = add i32 %sum, %total
  ret i32 %result
}

define {i32, i32, i32, i32} @twin.mma.m16n8k32.s8(i32 %a0, i32 %a1, i32 %a2, i32 %a3, i32 %b0, i32 %b1, i32 %c0, i32 %c1, i32 %c2, i32 %c3) {
  %half0 = call i32 @add_16_products(i32 %c0, i32 %a0, i32 %b0, i32 0)
  %half1 = call i32 @add_16_products(i32 %c1, i32 %a0, i32 %b0, i32 4)
  %half2 = call i32 @add_16_products(i32 %c2, i32 %a1, i32 %b0, i32 0)
  %half3 = call i32 @add_16_products(i32 %c3, i32 %a1, i32 %b0, i32 4)
  %d0 = call i32 @add_16_products(i32 %half0, i32 %a2, i32 %b1, i32 0)
  %d1 = call i32 @add_16_products(i32 %half1, i32 %a2, i32 %b1, i32 4)
  %d2 = call i32 @add_16_products(i32 %half2, i32 %a3, i32 %b1, i32 0)
  %d3 = call i32 @add_16_products(i32 %half3, i32 %a3, i32 %b1, i32 4)
  %one = insertvalue {i32, i32, i32, i32} poison, i32 %d0, 0
  %two = insertvalue {i32, i32, i32, i32} %one, i32 %d1, 1
  %three = insertvalue {i32, i32, i32, i32} %two, i32 %d2, 2
  %all = insertvalue {i32, i32, i32, i32} %three, i32 %d3, 3
  ret {i32, i32, i32, i32} %all
}
