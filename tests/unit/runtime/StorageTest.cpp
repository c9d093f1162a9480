// Tests the manifest's JSON, and storing and loading kernels.

#include "runtime/Files.h"
#include "tests/unit/runtime/Fixtures.h"

namespace octile::runtime::fixtures {
namespace {

std::string replaced(std::string text, const std::string &from, const std::string &to) {
  return text.replace(text.find(from), from.size(), to);
}

std::string refusalWith(const std::string &from, const std::string &to) {
  return ERROR_OF(parseManifest(replaced(printManifest(matmulManifest()), from, to)));
}

TEST(ManifestTest, SurvivesARoundTrip) {
  Manifest manifest = matmulManifest();
  manifest.sizes[N].fixed = 4096;
  manifest.kernel = "a \"name\"\n\\ 矩阵";
  std::string text = printManifest(manifest);
  Manifest read = parseManifest(text);
  EXPECT_EQ(printManifest(read), text);
  EXPECT_EQ(read.kernel, manifest.kernel);
  EXPECT_EQ(read.sizes[N].fixed, 4096);
  EXPECT_THAT(text, HasSubstr(R"("when": ["<=","M",16])"));
}

TEST(ManifestTest, RefusesANewerVersionByName) {
  EXPECT_EQ(refusalWith("\"version\": 2", "\"version\": 3"),
            "this is octile-kernel version 3, and this release of Octile reads up to version 2; "
            "upgrade Octile");
}

TEST(ManifestTest, IgnoresUnknownFields) {
  EXPECT_EQ(refusalWith("\"kernel\":", "\"later\": [1], \"kernel\":"), "no error");
}

TEST(ManifestTest, NamesTheFieldAtFault) {
  EXPECT_EQ(refusalWith("\"kernel\":", "\"other\":"), "the document has no field 'kernel'");
  EXPECT_EQ(refusalWith("\"threads\": 384", "\"threads\": 1.5"),
            "variants[0].launches[0].threads is 1.5; expected an integer from 0 to 2147483647");
  EXPECT_EQ(refusalWith(R"(["<=","M",16])", R"(["<=","Q",16])"),
            "variants[0].when[1] is \"Q\"; expected one of M, N, K");
  EXPECT_THAT(refusalWith("sm_90a", "sm_100a"), HasSubstr("the kernel is for sm_100a"));
  EXPECT_THAT(refusalWith("\"tensor\":0", "\"tensor\":6"), HasSubstr("is 6; expected 0 to 5"));
  EXPECT_THAT(refusalWith("[128,64]", "[128,300]"), HasSubstr("is 300; expected 1 to 256"));
  EXPECT_THAT(refusalWith("[128,64]", "[256,64]"), HasSubstr("that fits the swizzle"));
  EXPECT_THAT(refusalWith("[1,0]", "[0,1]"), HasSubstr("must be the contiguous one"));
}

TEST(ManifestTest, RefusesWhatIsNotAManifest) {
  EXPECT_THAT(ERROR_OF(parseManifest("")), HasSubstr("cut short"));
  EXPECT_THAT(ERROR_OF(parseManifest("kernel dense")), HasSubstr("malformed"));
  EXPECT_THAT(ERROR_OF(parseManifest("[1e999]")), HasSubstr("too large"));
  EXPECT_THAT(ERROR_OF(parseManifest("[]")), HasSubstr("expected an object"));
  EXPECT_THAT(ERROR_OF(parseManifest(std::string(100'000, '['))), HasSubstr("nests"));
  std::string wide = "[";
  for (int i = 0; i < 100'000; ++i)
    wide += "0,";
  EXPECT_THAT(ERROR_OF(parseManifest(wide)), HasSubstr("more than 20000 members"));
}

TEST(ManifestTest, ChecksTheTensorsOfASignature) {
  Manifest signature = matmulManifest();
  signature.variants.clear();
  signature.tensors[A].major = 9;
  EXPECT_EQ(ERROR_OF(parseManifest(printManifest(signature))),
            "the major axis of 'a' is 9; expected 0 to 1");
}

struct StorageTest : ::testing::Test {
  TemporaryFolder folder;
  std::string cubin{"\177ELF\0code", 9};
  Kernel kernel = Kernel::create(printManifest(matmulManifest()), ".entry tiles", cubin);
};

TEST_F(StorageTest, SavesAndLoads) {
  kernel.save(folder / "first.json");
  Kernel::load(folder / "first.json").save(folder / "second.json");
  EXPECT_THAT(folder.names(), ElementsAre("first.cubin", "first.json", "first.ptx", "second.cubin",
                                          "second.json", "second.ptx"));
  EXPECT_EQ(readFile(folder / "second.cubin", 100), cubin);
  EXPECT_EQ(readFile(folder / "second.json", 1 << 20), readFile(folder / "first.json", 1 << 20));
}

TEST_F(StorageTest, RefusesDamagedOrMissingFiles) {
  std::string path = folder / "k.json";
  EXPECT_EQ(ERROR_OF(Kernel::load(path)), "cannot read '" + path + "': No such file or directory");
  kernel.save(path);
  writeFile(folder / "k.cubin", replaced(cubin, "code", "coda"));
  EXPECT_THAT(ERROR_OF(Kernel::load(path)), HasSubstr("k.cubin' is damaged"));
  std::filesystem::remove(folder / "k.ptx");
  EXPECT_THAT(ERROR_OF(Kernel::load(path)), HasSubstr("k.ptx': No such file"));
  std::filesystem::resize_file(path, 100);
  EXPECT_EQ(ERROR_OF(Kernel::load(path)), path + ": the JSON is cut short at byte 100");
}

TEST_F(StorageTest, AFailedSaveChangesNothing) {
  writeFile(folder / "k.ptx", "earlier");
  std::filesystem::create_directory(folder / "k.json");
  EXPECT_THAT(ERROR_OF(kernel.save(folder / "k.json")), HasSubstr("Is a directory"));
  EXPECT_THAT(folder.names(), ElementsAre("k.json", "k.ptx"));
  EXPECT_EQ(readFile(folder / "k.ptx", 100), "earlier");
}

TEST_F(StorageTest, WritesThroughALink) {
  writeFile(folder / "target", "old");
  std::filesystem::create_symlink("target", folder / "link");
  writeFile(folder / "link", "new");
  EXPECT_EQ(readFile(folder / "target", 3), "new");
  EXPECT_THAT(ERROR_OF(readFile(folder / "target", 2)), HasSubstr("it has over 2 bytes"));
}

TEST_F(StorageTest, AReplacedFileKeepsItsPermissions) {
  namespace fs = std::filesystem;
  for (auto permissions : {fs::perms{0600}, fs::perms{0666}}) {
    writeFile(folder / "file", "old");
    fs::permissions(folder / "file", permissions);
    writeFile(folder / "file", "new");
    EXPECT_EQ(fs::status(folder / "file").permissions(), permissions);
  }
}

TEST_F(StorageTest, RefusesAHugeFileWithoutReadingIt) {
  writeFile(folder / "sparse", "");
  std::filesystem::resize_file(folder / "sparse", size_t{1} << 40);
  EXPECT_THAT(ERROR_OF(readFile(folder / "sparse", size_t{1} << 39)), HasSubstr("it has over"));
}

TEST_F(StorageTest, NeedsSomeCode) {
  Kernel hollow = Kernel::create(kernel.manifest(), "");
  EXPECT_THAT(ERROR_OF(hollow.save(folder / "hollow.json")), HasSubstr("has no code"));
  EXPECT_THAT(ERROR_OF(hollow.prepare(0)), HasSubstr("has no code"));
}

} // namespace
} // namespace octile::runtime::fixtures
