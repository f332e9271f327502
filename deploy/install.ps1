# Installs weft's two programs on Windows. It needs no administrator.
#
#   powershell -ExecutionPolicy Bypass -File install.ps1 [-To DIR] [SOURCE]
#
# SOURCE is the https address, or the folder, that holds the archives and checksums.txt.
# This script has not been run on Windows.
param(
    # `make release RELEASE_URL=...` fills this in.
    [string]$source='',
    [string]$To = (Join-Path $env:LOCALAPPDATA 'Programs\weft')
)
$ErrorActionPreference = 'Stop'
$ProgressPreference = 'SilentlyContinue' # the bar slows downloads in PowerShell 5
$programs = 'coordinator', 'worker'

if (-not $source) { throw 'Say where the release is: install.ps1 https://HOST/FOLDER, or install.ps1 FOLDER' }
$remote = $source -match '://'
# Whoever can change an archive on its way can change its sum too, so plain HTTP must stay on this machine.
if ($remote -and $source -notmatch '^https://|^http://(127\.0\.0\.1|localhost|\[::1\])(:\d+)?(/|$)') {
    throw "$source is not an https address: use one, or copy the files here and name their folder"
}

# The process's own variable names the processor that it is emulated as.
$processor = [Environment]::GetEnvironmentVariable('PROCESSOR_ARCHITECTURE', 'Machine')
if ($processor -notin 'AMD64', 'ARM64') { throw "There are archives for amd64 and arm64, not for ${processor}: build weft with go install" }
$name = "weft_windows_$($processor.ToLower())"

$scratch = (New-Item -ItemType Directory (Join-Path ([IO.Path]::GetTempPath()) ([Guid]::NewGuid()))).FullName
try {
    foreach ($file in 'checksums.txt', "$name.zip") {
        if ($remote) {
            Invoke-WebRequest -UseBasicParsing "$($source.TrimEnd('/'))/$file" -OutFile (Join-Path $scratch $file)
        } else {
            Copy-Item -LiteralPath (Join-Path $source $file) $scratch
        }
    }
    $archive = Join-Path $scratch "$name.zip"
    $want = Get-Content (Join-Path $scratch 'checksums.txt') | ForEach-Object {
        $sum, $file = -split $_
        if ($file -eq "$name.zip") { $sum }
    }
    if (-not $want) { throw "checksums.txt has no sum for $name.zip, so nothing was installed" }
    $got = (Get-FileHash -Algorithm SHA256 -LiteralPath $archive).Hash
    if ($got -ne $want) {
        throw "$name.zip has the SHA-256 sum $got and should have $want, so nothing was installed: try again, or tell its publisher"
    }
    Expand-Archive -LiteralPath $archive $scratch

    $To = (New-Item -ItemType Directory -Force $To).FullName
    foreach ($program in $programs) {
        $path = Join-Path $To "$program.exe"
        if (-not (Test-Path -LiteralPath $path)) { continue }
        # The names are common ones. Go records a program's package in it.
        if (-not (Select-String -LiteralPath $path -SimpleMatch "/weft/cmd/$program" -Quiet)) {
            throw "$path is not weft's: move it, or name another folder with -To"
        }
        # Windows cannot replace a program that runs.
        try { [IO.File]::OpenWrite($path).Close() } catch { throw "Cannot replace ${path}: stop it, and try again" }
    }
    foreach ($program in $programs) {
        Copy-Item -Force -LiteralPath (Join-Path $scratch "$name/$program.exe") $To
    }
} finally {
    Remove-Item -Recurse -Force -LiteralPath $scratch
}

Write-Output "Installed coordinator and worker in $To"
if (($env:Path -split ';') -notcontains $To) {
    Write-Output 'That folder is not on your PATH. Add it under "Edit environment variables for your account".'
}
Write-Output 'Next: coordinator run "Why is the sky blue?"'
