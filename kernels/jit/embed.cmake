# cmake -DROOT=... -DHEADERS=... -DOUTPUT=... -P embed.cmake: writes the definition of `embedded_headers`.
set(entries "")
foreach(header ${HEADERS})
  file(READ ${header} text)
  file(RELATIVE_PATH name ${ROOT} ${header})
  string(APPEND entries "      {\"${name}\", R\"embedded(${text})embedded\"},\n")
endforeach()
file(WRITE ${OUTPUT} "#include \"kernels/jit/cuda_compiler.h\"

std::span<const kinema::kernels::cuda::jit::Header> kinema::kernels::cuda::jit::embedded_headers() {
  static constexpr Header kHeaders[] = {
${entries}  };
  return kHeaders;
}
")
