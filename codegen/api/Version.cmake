# Writes OUTPUT, which defines the compiler's version as RELEASE and a digest of SOURCES and SALT.
set(digests ${SALT})
foreach(source IN LISTS SOURCES)
  file(SHA256 ${source} digest)
  string(APPEND digests ${digest})
endforeach()
string(SHA256 digest ${digests})
string(SUBSTRING ${digest} 0 16 digest)
file(WRITE ${OUTPUT} "const char *octile_compiler_version(void) { return \"${RELEASE}+${digest}\"; }\n")
