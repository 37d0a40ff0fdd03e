; The functions of libdevice that the C library lacks, or defines otherwise.
; The masks of llvm.is.fpclass are 3 for NaN, 516 for infinite and 504 for finite.

define i32 @__nv_isnand(double %value) {
  %flag = call i1 @llvm.is.fpclass.f64(double %value, i32 3)
  %word = zext i1 %flag to i32
  ret i32 %word
}

define i32 @__nv_isinfd(double %value) {
  %flag = call i1 @llvm.is.fpclass.f64(double %value, i32 516)
  %word = zext i1 %flag to i32
  ret i32 %word
}

define i32 @__nv_isfinited(double %value) {
  %flag = call i1 @llvm.is.fpclass.f64(double %value, i32 504)
  %word = zext i1 %flag to i32
  ret i32 %word
}

define i32 @__nv_isnanf(float %value) {
  %flag = call i1 @llvm.is.fpclass.f32(float %value, i32 3)
  %word = zext i1 %flag to i32
  ret i32 %word
}

define i32 @__nv_isinff(float %value) {
  %flag = call i1 @llvm.is.fpclass.f32(float %value, i32 516)
  %word = zext i1 %flag to i32
  ret i32 %word
}

define i32 @__nv_finitef(float %value) {
  %flag = call i1 @llvm.is.fpclass.f32(float %value, i32 504)
  %word = zext i1 %flag to i32
  ret i32 %word
}

define i32 @__nv_brev(i32 %value) {
  %reversed = call i32 @llvm.bitreverse.i32(i32 %value)
  ret i32 %reversed
}

define i64 @__nv_brevll(i64 %value) {
  %reversed = call i64 @llvm.bitreverse.i64(i64 %value)
  ret i64 %reversed
}
