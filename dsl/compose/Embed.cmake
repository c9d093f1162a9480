# Writes OUTPUT, which defines embeddedFiles() as the contents of SOURCES.
set(entries "")
foreach(source IN LISTS SOURCES)
  cmake_path(GET source FILENAME name)
  file(READ ${source} text)
  string(APPEND entries "      {\"${name}\", R\"oct(${text})oct\"},\n")
endforeach()
file(WRITE ${OUTPUT} "#include \"dsl/compose/Embedded.h\"

std::span<const octile::dsl::EmbeddedFile> octile::dsl::embeddedFiles() {
  static constexpr EmbeddedFile kFiles[] = {
${entries}  };
  return kFiles;
}
")
