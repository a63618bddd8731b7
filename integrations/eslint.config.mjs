import typescript from "typescript-eslint";

export default [
  ...typescript.configs.strict,
  { files: ["**/*.cjs"], rules: { "@typescript-eslint/no-require-imports": "off" } },
];
