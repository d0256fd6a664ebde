# UCI Adult (Kohavi and Becker), from the unmodified files. docs/reference/results.md has its error and time.
task: table
data:
  train:
    url: https://raw.githubusercontent.com/rimjhimsingh/classification-methods/6d70344/adult.data
    sha256: 5b00264637dbfec36bdeaab5676b0b309ff9eb788d63554ca0a249491c86603d
    name: adult/adult.data
  valid: 0.1
  test:
    url: https://raw.githubusercontent.com/rimjhimsingh/classification-methods/6d70344/adult.test
    sha256: a2a9044bc167a35b2361efbabec64e89d69ce82d9790d2980119aac5fd7e9c05
    name: adult/adult.test
  # The files have no header.
  columns: [age, workclass, fnlwgt, education, education-num, marital-status, occupation, relationship,
            race, sex, capital-gain, capital-loss, hours-per-week, native-country, income]
  target: income
  missing: ["?"]
